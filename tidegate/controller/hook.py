"""Slurm's ResumeProgram, SuspendProgram and ResumeFailProgram. They write to the ledger and wake the agent.

Usage: python -m tidegate.controller.hook resume|suspend|resume_fail STATE_DIR CONFIG HOSTLIST
"""

import contextlib
import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

from shared import hostlist
from shared.stamps import next_stamp
from tidegate.controller.ledger import journal
from tidegate.controller.ledger.journal import Journal

_ALONE_SECONDS = 45


def read_jobs(content: bytes) -> tuple[list[tuple[int, str]], bool]:
    """Job ids and their nodes from a resume file: `nodes` up to Slurm 22.05, `nodes_resume` after.

    Also whether those are all the nodes that the jobs have, which 22.05 does not say.
    """
    rows = json.loads(content)["jobs"]
    jobs = [(int(job["job_id"]), job.get("nodes_resume", job.get("nodes"))) for job in rows]
    for _, nodes in jobs:
        if not (nodes.replace("-", "").isalnum() and nodes.isascii()):  # one plain name, as most are
            hostlist.split(nodes)
    whole = bool(rows) and all(
        row.get("nodes_alloc") == nodes for row, (_, nodes) in zip(rows, jobs, strict=True)
    )
    return [(job, nodes) for job, nodes in jobs if 0 < job < 2**32], whole


def record(
    ledger: Journal, hook: str, nodes: str, jobs: list[tuple[int, str]], now: float, whole: bool = False
) -> None:
    hostlist.split(nodes)
    with ledger.locked():
        size, counter = ledger.end()
        stamp, more = next_stamp(counter, now), {"whole": True} if whole else {}
        ledger.append(
            size, journal.ending(journal.line(stamp, hook=hook, nodes=nodes, jobs=jobs, **more), stamp)
        )


def wake_agent(ledger: Journal) -> bool:
    """A FIFO cannot be opened for writing unless someone is reading it."""
    try:
        fifo = os.open(ledger.wake_path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with contextlib.suppress(BlockingIOError, BrokenPipeError):
        os.write(fifo, b".")
    os.close(fifo)
    return True


def agent_runs_elsewhere(ledger: Journal) -> bool:
    """On the other controller of a pair, where no FIFO reaches. It watches the ledger."""
    with contextlib.suppress(FileNotFoundError), ledger.agent_lock_path.open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return lock.read() not in (b"", os.uname().nodename.encode())
    return False


def _complain(state_dir: Path, message: str) -> None:
    """Slurm throws a hook's output away, so it also goes to a file."""
    from shared import logs

    if sys.stderr:
        print(f"tidegate: {message}", file=sys.stderr)
    with contextlib.suppress(OSError), (state_dir / "hooks.log").open("a") as log:
        logs.send_to(log)
        logs.error(message)


def main(hook: str, state: str, config: str, nodes: str | None = None, *_features: str) -> int:
    # Slurm starts hooks with no descriptors open, so the ledger could become someone's standard output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    state_dir = Path(state)
    if nodes is None:
        _complain(state_dir, f"the {hook} hook takes a hostlist")
        return 2
    jobs, whole = list[tuple[int, str]](), False
    if hook == "resume" and (resume_file := os.environ.get("SLURM_RESUME_FILE")):
        try:
            jobs, whole = read_jobs(Path(resume_file).read_bytes())
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            _complain(
                state_dir,
                f"the resume file cannot be read, so the nodes resume without their jobs: {error!r}",
            )
    ledger, now = Journal(state_dir), time.time()
    try:
        record(ledger, hook, nodes, jobs, now, whole)
    except (hostlist.HostlistError, OSError) as error:
        _complain(state_dir, f"the {hook} hook did nothing: {error}")
        return 1
    if wake_agent(ledger) or agent_runs_elsewhere(ledger):
        return 0

    signal.alarm(_ALONE_SECONDS)
    from tidegate.controller.agent import service

    with (state_dir / "hooks.log").open("a") as log:
        return service.one_pass(config, state_dir, log, now)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
