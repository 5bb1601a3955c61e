"""How time, memory and Firestore's work grow with a cluster. Each size gets a local cloud of its own."""

import time
from collections.abc import Iterator

from benchmarks import rig as rigs
from benchmarks.cases import Figure, await_sync, syncs
from benchmarks.rig import Rig, hostlist, until

_NODES_IN_A_HOOK = 12_000  # Linux takes 128 KiB in one argument
_SYNCS_A_DAY, _CLEANUPS_A_DAY = 1_440, 288


def _run(rig: Rig, hook: str, numbers: range) -> float:
    size = len(numbers) if numbers.step == 1 else _NODES_IN_A_HOOK
    return min(rig.run(hook, hostlist(numbers[n : n + size])) for n in range(0, len(numbers), size))


def of(size: int, step: int) -> Iterator[Figure]:
    numbers = range(0, size, step)
    name = f"{size:,} nodes" if step == 1 else f"every other one of {size:,} nodes"
    with rigs.start(size) as rig:
        before, began = rig.ask("/usage"), _run(rig, "resume", numbers)
        rig.settle(up=len(numbers))
        creates = rig.calls(began, "bulkInsert")
        yield Figure(f"Resume {name}: first request", creates[0] - began)
        yield Figure(f"Resume {name}: last request", creates[-1] - began)
        launched = rig.ask("/usage")
        yield from syncs(rig, name, count=1 if size > 5_000 else 5)
        steady, began = rig.ask("/usage"), _run(rig, "suspend", numbers)
        rig.settle(up=0)
        yield Figure(f"Suspend {name}", max(rig.calls(began, "delete")) - began)
        after = rig.ask("/usage")
        for kind in ("reads", "writes"):
            count = launched[kind] - before[kind] + after[kind] - steady[kind]
            yield Figure(f"{name}: Firestore {kind} for a node's life", count / len(numbers), "")
        yield from (
            Figure(f"{name}: peak memory of the {who}", rig.peak_mb(who), "MB")
            for who in ("functions", "agent")
        )
        for kind in ("document", "message"):
            yield Figure(f"{name}: largest {kind}", after[f"largest_{kind}"] / 1_000, "kB")
        yield from _idle_day(rig, name)


def _when_still(rig: Rig) -> dict[str, int]:
    before, now = None, rig.ask("/usage")
    while now != before:
        time.sleep(2)
        before, now = now, rig.ask("/usage")
    return dict(now)


def _idle_day(rig: Rig, name: str) -> Iterator[Figure]:
    """From what one sync and one clean-up take, with every node off again."""
    await_sync(rig)
    rig.ask("/delivery", mode="hold")
    counts = [_when_still(rig)]
    until(lambda: rig.ask("/delivery")["held"])
    rig.ask("/delivery", mode="release")
    rig.ask("/delivery", mode="hold")
    counts.append(_when_still(rig))
    rig.ask("/cleanup", now=True)
    counts.append(rig.ask("/usage"))
    for kind in ("reads", "writes"):
        start, synced, cleaned = (each[kind] for each in counts)
        syncs_run = counts[1]["writes"] - counts[0]["writes"]
        count = (synced - start) / syncs_run * _SYNCS_A_DAY + (cleaned - synced) * _CLEANUPS_A_DAY
        yield Figure(f"{name}: Firestore {kind} in an idle day", count, "")
