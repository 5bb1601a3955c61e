"""What a cluster costs while nothing changes."""

import importlib
import importlib.util
import time
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.rig import Rig, hostlist, until

_DAY, _SYNC_EVERY, _CLEANUP_EVERY = 86_400, 60, 300
_KINDS = ("reads", "writes")
_RUNS_TO_SETTLE = 3


def syncs(rig: Rig, count: int, target: float | None = None) -> Iterator[Figure]:
    """From one sync's start to another's, with the agent's readings of Slurm in between."""
    until(rig.has_addressed_all, every=1)
    rig.await_sync()
    rig.await_sync()
    cpu, before = rig.cpu(), _usage(rig)
    for _ in range(count):
        rig.await_sync()
    cpu, used = rig.cpu() - cpu, _usage(rig) - before
    yield Figure("Steady sync", (cpu["functions"] + cpu["agent"]) / count, "CPU s", target=target)
    yield from (Figure(f"Steady sync: {who}", cpu[who] / count, "CPU s") for who in rig.pids)
    yield from (Figure(f"Steady sync: Firestore {kind}", used[kind] / count, "") for kind in _KINDS)


def steady_sync(rig: Rig) -> Iterator[Figure]:
    rig.resume(used := hostlist(range(5_000), "own"))
    rig.settle(up=5_000)
    rig.empty(used)
    rig.resume(hostlist(range(5_000)))
    rig.settle(up=5_000)
    yield from syncs(rig, 5)


def _usage(rig: Rig) -> Counter[str]:
    usage = rig.ask("/usage")
    return Counter({kind: usage[kind] for kind in _KINDS})


def _when_still(rig: Rig) -> Counter[str]:
    """Once the functions have all but stopped using the processor."""
    while True:
        usage, cpu = _usage(rig), rig.cpu()["functions"]
        time.sleep(1.5)
        if _usage(rig) == usage and rig.cpu()["functions"] - cpu < 0.025:
            return usage


def _costs(rig: Rig, run: Callable[[], object], up: int) -> tuple[Counter[str], Counter[str]]:
    """Of a run that follows a change, and so reads everything, and of one that finds nothing changed."""
    rig.resume(host := hostlist([0], "own"))
    rig.settle(up + 1)
    rig.run("suspend", host)
    rig.settle(up)
    counts = [_when_still(rig)]
    for _ in range(_RUNS_TO_SETTLE):
        run()
        counts.append(_when_still(rig))
    return counts[1] - counts[0], counts[-1] - counts[-2]


def _full_reads_a_day() -> float:
    name = "functions.run.quiet"
    return _DAY / importlib.import_module(name).FULL_READ_SECONDS if importlib.util.find_spec(name) else 0


def day_of(rig: Rig, name: str, up: int, target: int | None = None) -> Iterator[Figure]:
    rig.last_sync()
    timers = {_SYNC_EVERY: rig.last_sync, _CLEANUP_EVERY: lambda: rig.ask("/cleanup", now=True)}
    costs = {_DAY / every: _costs(rig, run, up) for every, run in timers.items()}
    rig.thin_syncs(every=0)
    for kind, floor, most in (("reads", sum(costs), target), ("writes", None, None)):
        count = sum(
            runs * quiet[kind] + _full_reads_a_day() * (full - quiet)[kind]
            for runs, (full, quiet) in costs.items()
        )
        yield Figure(f"Firestore {kind} in an idle day, {name}", count, "", floor, most)


def day(rig: Rig) -> Iterator[Figure]:
    rig.resume(hosts := hostlist(range(5_000)))
    rig.settle(up=5_000)
    until(rig.has_addressed_all, every=1)
    yield from day_of(rig, "all up", 5_000, target=10_000)
    rig.empty(hosts)
    yield from day_of(rig, "all off", 0, target=10_000)
