"""Starting a batch job as soon as its nodes have joined.

Slurm looks at a CONFIGURING job every 30 s, and when its PrologSlurmctld ends. So ours waits, on a short lease, until
the agent lets it go. Letting one go too early, or not at all, only leaves its job to Slurm's own check.
"""

import contextlib
import errno
import math
import os
import re
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from shared.nodes import Node
from tidegate.controller.agent.wakeups import Fifo
from tidegate.controller.slurm.client import RunCommand, Slurm, SlurmError, our_nodes
from tidegate.controller.slurm.jobs import Jobs
from tidegate.controller.slurm.node_state import NodeState
from tidegate.controller.slurm.settings import Settings
from tidegate.controller.slurm_config import job_scripts

_LEASE = 10
_LONGEST = 1_200.0  # so that a job in Google's queue does not have Slurm polled for days
_MARGIN = 3.0  # before Slurm would end the prolog, and fail its job
_MOST = 2_000  # each is a process, and a thread and a pipe of slurmscriptd's
_NAME = re.compile(r"(\d+)\.\d+\.(\d+)", re.ASCII)

Snapshot = Mapping[Node, NodeState]


class Prologs:
    """Each public method runs in a thread, and returns how long to wait before it runs again."""

    def __init__(
        self, cluster: str, state_dir: Path, run: RunCommand, snapshot: Callable[[], Snapshot]
    ) -> None:
        """`snapshot` gives a recent one, at no cost."""
        self._cluster = cluster
        self._folder = state_dir / job_scripts.STARTS
        self._slurm, self._jobs, self._settings = (
            Slurm(cluster, run),
            Jobs(cluster, run),
            Settings(run, time.time),
        )
        self._recent = snapshot
        self._bell: Fifo | None = None
        self._patience = _LONGEST
        self._arrived = 0  # with those that waited at the last look
        self._renew_at: dict[str, float] = {}
        self._seen: Snapshot = {}
        self._waiting: Mapping[int, list[Node]] = {}

    def answer_prologs(self) -> float:
        """Asks Slurm nothing, so a job on running nodes is not kept waiting."""
        self._bell = self._bell or Fifo(self._folder / job_scripts.BELL)
        for line in self._bell.read().decode(errors="replace").splitlines():
            name, _, hostlist = line.partition(" ")
            if match := _NAME.fullmatch(name):
                with contextlib.suppress(SlurmError):
                    hosts = our_nodes(self._cluster, hostlist)
                    ready = hostlist and any(_run(hosts, each) for each in (self._recent(), self._seen))
                    waits = not ready and self._arrived < _MOST
                    self._arrived += waits
                    self._tell(name, self._lease(int(match[2])) if waits else 0)
        return 0

    def start_jobs(self) -> float:
        began = time.monotonic()
        # Listed first, so that Slurm's answers know every one of these jobs.
        prologs = {m[0]: m for path in self._folder.glob("*") if (m := _NAME.fullmatch(path.name))}
        self._arrived = len(prologs)
        if not prologs:
            self._seen, self._renew_at = {}, {}
            return 0.5
        limits = self._settings.values("PrologTimeout") or self._settings.values("PrologEpilogTimeout")
        self._patience = min([_LONGEST, *(int(each) - _MARGIN for each in limits if _is_a_limit(each))])
        renew_at = {name: self._renew_at.get(name, -math.inf) for name in prologs}
        seen = self._slurm.read()
        renews = min(renew_at.values()) < began
        if seen != self._seen or renews:  # `squeue` is dear where the queue is long
            self._waiting = self._jobs.waiting_for_nodes()
        self._seen, self._renew_at = seen, renew_at
        for name, match in prologs.items():
            hosts, since = self._waiting.get(int(match[1])), int(match[2])
            lease = self._lease(since) if hosts and not _run(hosts, seen) else 0
            if not lease or (renews and renew_at[name] < began + _LEASE / 4):
                renew_at[name] = began + _LEASE / 2
                if not self._tell(name, lease) and time.time() > since + _LEASE:
                    (self._folder / name).unlink(missing_ok=True)  # Slurm has killed it
        return max(0.5, min(4 * (time.monotonic() - began), _LEASE / 4))

    def _lease(self, since: int) -> int:
        return max(0, min(_LEASE, int(since + self._patience - time.time())))

    def _tell(self, name: str, lease: int) -> bool:
        """Returns whether it listens."""
        try:
            fifo = os.open(self._folder / name, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno in (errno.ENXIO, errno.ENOENT):
                return False
            raise
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            os.write(fifo, f"{lease}\n".encode())
        os.close(fifo)
        return True


def _run(hosts: Collection[Node], snapshot: Snapshot) -> bool:
    return all(host in snapshot and snapshot[host].running for host in hosts)


def _is_a_limit(shown: str) -> bool:
    return shown.isdecimal() and int(shown) > 0
