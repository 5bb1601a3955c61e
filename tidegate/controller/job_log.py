"""Who ran what on the cluster's nodes, from `squeue`, so that it needs no accounting database."""

import contextlib
import secrets
from pathlib import Path

from pydantic import ValidationError

from shared.messages import one_line
from tidegate.controller import lives, own_files
from tidegate.controller.daily import Daily, Line
from tidegate.controller.slurm import Run, SlurmError

_RUNNING = "running-jobs.json"
_MODE = 0o640  # a site may hide who runs what
_ACTIVE = ("RUNNING", "SUSPENDED", "STOPPED")
_STATES = "R,S,ST,CG,CD,CA,F,TO,NF,PR,OOM,DL"


class Job(Line):
    """One run: a requeued job has several."""

    id: int
    user: str
    account: str
    nodes: str
    cpus: float  # on each node
    start: int
    end: float  # or when it was last seen running


class _Running(Line):
    jobs: list[Job] = []


def files(state_dir: Path) -> Daily[Job]:
    return Daily(state_dir / "history", "jobs", Job, lives.DAYS, _MODE)


def running(state_dir: Path) -> list[Job]:
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return _Running.model_validate_json((state_dir / "history" / _RUNNING).read_bytes()).jobs
    return []


class JobLog:
    def __init__(self, cluster: str, state_dir: Path, run: Run) -> None:
        self._cluster = cluster
        self._state_dir = state_dir
        self._run = run
        self._running = {(job.id, job.start): job for job in running(state_dir)}
        self._written: set[tuple[int, int]] = set()

    def look(self, now: float) -> None:
        """Slurm shows a job for MinJobAge after its end. One that is missed ends when it was last seen."""
        active, ended = dict[tuple[int, int], Job](), dict[tuple[int, int], Job]()
        for job, is_active in self._read(now):
            (active if is_active else ended)[job.id, job.start] = job
        over = {key: job for key, job in self._running.items() if key not in active} | ended
        files(self._state_dir).append((job for key, job in over.items() if key not in self._written), now)
        if active or self._running:
            text = _Running(jobs=list(active.values())).model_dump_json() + "\n"
            own_files.write(self._state_dir / "history" / _RUNNING, text, _MODE)
        self._running, self._written = active, set(ended)

    def _read(self, now: float) -> list[tuple[Job, bool]]:
        mark = secrets.token_hex(8)  # no account's name can hold it, as one can hold | or a newline
        layout = f"--format=%A|%T|%S|%e|%C|%D|%N|%u|%a|{mark}"
        output = self._run(["squeue", "--all", "--noheader", f"--states={_STATES}", layout])
        *rows, rest = output.split(f"|{mark}\n")
        if rest:
            raise SlurmError("squeue's answer is cut short or garbled")
        found = []
        for row in rows:
            id_, state, start, end, cpus, count, hosts, user, account = row.split("|", 8)
            if f"{self._cluster}-" in hosts and start.isdecimal():
                active = state in _ACTIVE
                job = Job(
                    id=int(id_),
                    user=one_line(user),
                    account="" if account == "(null)" else one_line(account),
                    nodes=hosts,
                    cpus=_number(cpus) / _number(count),
                    start=int(start),
                    end=now if active or not end.isdecimal() else min(int(end), now),
                )
                found.append((job, active))
        return found


def _number(text: str) -> float:
    """squeue writes 2,048 as 2K."""
    scale = {"K": 2**10, "M": 2**20}.get(text[-1:], 1)
    return max(float(text.rstrip("KM")) * scale, 1)
