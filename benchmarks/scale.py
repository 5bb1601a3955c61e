"""How time, memory and Firestore's work grow with a cluster."""

import math
from collections.abc import Iterator

from benchmarks import floor, idle
from benchmarks.figures import Figure
from benchmarks.rig import CREATES, SETTINGS, Rig, hostlist, peak_mb, sleep

_NODES_IN_A_HOOK = 12_000  # Linux takes 128 KiB in one argument
_LIMITS_KB = {"document": 1_048, "message": 10_000}


def _run(rig: Rig, hook: str, numbers: range) -> float:
    size = len(numbers) if numbers.step == 1 else _NODES_IN_A_HOOK
    return min(rig.run(hook, hostlist(numbers[n : n + size])) for n in range(0, len(numbers), size))


def of(rig: Rig, step: int) -> Iterator[Figure]:
    size = rig.cluster.nodesets["cpu"].size
    numbers = range(0, size, step)
    least = floor.of(rig, min(len(numbers), 5_000))
    waits = (math.ceil(len(numbers) / floor.VMS_AT_A_TIME) - 1) * SETTINGS["create_s"]
    rig.prepare(**SETTINGS)
    before, began = rig.ask("/usage"), _run(rig, "resume", numbers)
    sleep(2 * waits)  # reading so large a ledger would take a processor from what is measured
    rig.settle(up=len(numbers))
    creates = rig.calls(began, *CREATES)
    yield Figure("Resume: first request", creates[0] - began, "s", least.create)
    yield Figure("Resume: last request", creates[-1] - began, "s", waits or least.create, 2 * waits or None)
    launched = rig.ask("/usage")
    rig.thin_syncs(every=0)
    yield from idle.syncs(rig, 1 if waits else 5, target=0.6 if len(numbers) == 5_000 else None)
    steady, began = rig.ask("/usage"), _run(rig, "suspend", numbers)
    rig.settle(up=0)
    yield Figure("Suspend", max(rig.calls(began, "delete")) - began, "s", None if waits else least.delete)
    after = rig.ask("/usage")
    for kind in ("reads", "writes"):
        count = launched[kind] - before[kind] + after[kind] - steady[kind]
        yield Figure(f"Firestore {kind} for a node's resume and suspend", count / len(numbers), "")
    for who in ("functions", "agent"):
        yield Figure(f"Peak memory of the {who}", peak_mb(rig.pids[who]), "MB")
    for kind, limit in _LIMITS_KB.items():
        yield Figure(f"Largest {kind}", after[f"largest_{kind}"] / 1_000, "kB", target=limit)
    if len(numbers) == 50_000:
        yield from idle.day_of(rig, "all off", up=0)
