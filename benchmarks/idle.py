"""What a cluster costs while nothing changes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.figures import Figure
from benchmarks.rig import Rig, hostlist, until
from functions.run.quiet import FULL_READ_SECONDS

_DAY, _SYNC_EVERY, _CLEANUP_EVERY = 86_400, 60, 300
_KINDS = ("reads", "writes")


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


def _cost(rig: Rig, run: Callable[[], object]) -> Counter[str]:
    before = _usage(rig)
    run()
    return _when_still(rig) - before


def _costs(rig: Rig, up: int) -> dict[float, tuple[Counter[str], Counter[str]]]:
    """By runs a day: the cost of one that finds nothing changed, and of one that reads everything."""
    rig.last_sync()
    rig.resume(host := hostlist([0], "own"))  # a change, after which everything is read
    rig.settle(up + 1)
    rig.run("suspend", host)
    rig.settle(up)
    _when_still(rig)
    clean_up = partial(rig.ask, "/cleanup", now=True)
    full_cleanup = _cost(rig, clean_up)
    full_sync, _, quiet_sync = (_cost(rig, rig.last_sync) for _ in range(3))
    quiet_cleanup = _cost(rig, clean_up)
    rig.thin_syncs(every=0)
    return {_DAY / _SYNC_EVERY: (quiet_sync, full_sync), _DAY / _CLEANUP_EVERY: (quiet_cleanup, full_cleanup)}


def day_of(rig: Rig, name: str, up: int, target: int | None = None) -> Iterator[Figure]:
    costs = _costs(rig, up)
    for kind, floor, most in (("reads", sum(costs), target), ("writes", None, None)):
        count = sum(
            runs * quiet[kind] + _DAY / FULL_READ_SECONDS * (full - quiet)[kind]
            for runs, (quiet, full) in costs.items()
        )
        yield Figure(f"Firestore {kind} in an idle day, {name}", count, "", floor, most)


def day(rig: Rig) -> Iterator[Figure]:
    rig.resume(hosts := hostlist(range(5_000)))
    rig.settle(up=5_000)
    until(rig.has_addressed_all, every=1)
    yield from day_of(rig, "all up", 5_000, target=10_000)
    rig.empty(hosts)
    yield from day_of(rig, "all off", 0, target=10_000)
