"""The cases with creates and deletes of 1 s. Those that are repeated leave the cluster empty."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

from benchmarks import floor
from benchmarks.figures import Figure
from benchmarks.rig import CREATES, SETTINGS, Rig, hostlist, until

_PROBES = 7


def _cycle(
    rig: Rig,
    hosts: str,
    count: int,
    jobs: Sequence[str],
    *,
    resume: float,
    calls: int | None = None,
    suspend: float | None = None,
) -> Iterator[Figure]:
    """The keywords are targets."""
    least, began = floor.of(rig, count), rig.resume(hosts, jobs)
    rig.settle(up=count)
    yield Figure(f"Resume {count:,}", max(rig.calls(began, *CREATES)) - began, "s", least.create, resume)
    yield Figure(
        f"Resume {count:,}: Compute calls until all are up", len(rig.calls(began)), "", floor.CALLS, calls
    )
    began = rig.empty(hosts)
    if len(deletes := rig.calls(began, "delete")) < count:
        raise AssertionError(f"only {len(deletes)} of {count} machines were deleted")
    yield Figure(f"Suspend {count:,}", deletes[-1] - began, "s", least.delete, suspend)


def one_node(rig: Rig) -> Iterator[Figure]:
    return _cycle(rig, host := hostlist([0]), 1, [host], resume=0.3)


def one_wide_job(rig: Rig) -> Iterator[Figure]:
    return _cycle(rig, hosts := hostlist(range(5_000)), 5_000, [hosts], resume=0.5, suspend=3)


def exclusive_jobs(rig: Rig) -> Iterator[Figure]:
    for count, resume, calls, suspend in ((1_000, 0.6, 20, 1), (5_000, 1.5, None, 3)):
        hosts, jobs = hostlist(range(count), "own"), [hostlist([number], "own") for number in range(count)]
        yield from _cycle(rig, hosts, count, jobs, resume=resume, calls=calls, suspend=suspend)


def concurrent_resumes(rig: Rig) -> Iterator[Figure]:
    least = floor.of(rig, 200).create
    hooks = [rig.begin("resume", hostlist([number])) for number in range(200)]
    if any([process.wait() for _, process in hooks]):  # noqa: C419
        raise ChildProcessError("a hook failed")
    began, ended = hooks[0][0], time.time()
    rig.settle(up=200)
    yield Figure("Resume 200, in 200 hook calls", max(rig.calls(began, *CREATES)) - began, "s", least)
    yield Figure("The hooks' own share of that", ended - began)
    yield Figure("Machines", len(rig.ask("/machines")), "", 200, 200)


def _probe(rig: Rig, up: int) -> tuple[float, float]:
    """One more node's median times, from its hook to its request and to `up`."""
    host, requested, heard = hostlist([5_000]), [], []
    rig.thin_syncs(every=0)
    rig.prepare(**SETTINGS)
    for _ in range(_PROBES):
        began = rig.resume(host, [host])
        [answer] = rig.answers(began, 1).values()
        requested.append(max(rig.calls(began, *CREATES)) - began)
        heard.append(answer.at - began)
        rig.run("suspend", host)
        rig.settle(up)
        time.sleep(0.5)  # for the agent to end its work on that
    return statistics.median(requested), statistics.median(heard)


def busy_cluster(rig: Rig) -> Iterator[Figure]:
    least, empty = floor.of(rig, 1).create, _probe(rig, up=0)
    rig.resume(hostlist(range(5_000)))
    rig.settle(up=5_000)
    until(rig.has_addressed_all, every=1)
    floors = least, least + SETTINGS["create_s"]
    for end, alone, busy, lowest in zip(
        ("request", "`up`"), empty, _probe(rig, up=5_000), floors, strict=True
    ):
        yield Figure(f"One node's hook to {end}, on an empty cluster", alone, "s", lowest)
        yield Figure(f"One node's hook to {end}, while 5,000 are up", busy, "s", lowest, 1.2 * alone)


def hook_cost(rig: Rig) -> Iterator[Figure]:
    # Through a small parent, since a child's peak memory starts from its parent's.
    script = "import os, sys; print(*os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], {}), 0)[2][:3])"
    command = [sys.executable, "-I", "-S", "-c", script, rig.ready["hooks"]["resume"], hostlist(range(1_000))]
    user, system, peak = map(float, subprocess.check_output(command).split())
    yield from (
        Figure("A hook's own cost", user + system, "CPU s", target=0.08),
        Figure("A hook's memory", peak / 1_024, "MB", target=25),
    )
    rig.settle(up=1_000)
    rig.empty(hostlist(range(1_000)))


def stockout(rig: Rig) -> Iterator[Figure]:
    rig.ask("/wipe", all=True)  # it would remember the last one
    rig.ask("/capacity", zone="us-central1-a", available=0)
    began = rig.resume(hostlist([0]))
    time.sleep(1)
    rig.settle(up=1)
    first, second = rig.calls(began, *CREATES)
    yield Figure(
        "Stockout known to request for the next offer",
        second - first - SETTINGS["create_s"],
        "s",
        SETTINGS["latency_s"],
        0.3,
    )
    rig.ask("/capacity", zone="us-central1-a", available=None)
    rig.empty(hostlist([0]))
    rig.ask("/wipe", all=True)


def preemption(rig: Rig) -> Iterator[Figure]:
    rig.resume(host := hostlist([0]))
    rig.settle(up=1)
    began = time.time()
    rig.ask("/preempt", name=host)
    time.sleep(1)

    def told() -> float | None:
        lines = map(json.loads, (rig.folder / "logs/scontrol.log").read_text().splitlines())
        return next(
            (e["time"] for e in lines if e["time"] > began and "state=power_down_force" in e["words"]), None
        )

    yield Figure(
        "Preemption logged to scontrol run", (until(told) or 0) - began, "s", SETTINGS["latency_s"], 0.5
    )
    rig.empty(host)
