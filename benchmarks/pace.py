"""The cases whose creates and deletes take as long as Google's."""

import itertools
import math
import random
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from benchmarks import floor
from benchmarks.figures import Figure
from benchmarks.rig import Answer, Rig, hostlist, sleep, until
from shared import nodes
from shared.nodes import Node

_CREATE, _DELETE = 30, 45
_STREAM_JOBS, _STREAM_SECONDS, _SEED = 210, 84, 1
_OVERTAKEN_BY = 1.0  # seconds; requests that are sent together arrive in any order
_Job = Sequence[Node]


def _jobs(sizes: Sequence[int], nodeset: str = "cpu") -> list[_Job]:
    numbers = itertools.count()
    return [[Node(nodeset, next(numbers)) for _ in range(size)] for size in sizes]


def _runs(job: _Job, answers: Mapping[Node, Answer]) -> bool:
    return all(answers[node].kind == "up" for node in job)


def _in_one_hook(rig: Rig, jobs: Sequence[_Job]) -> tuple[float, dict[Node, Answer]]:
    rig.prepare(create_s=_CREATE)
    every = [node for job in jobs for node in job]
    began = rig.resume(nodes.fold("lab", every), [nodes.fold("lab", job) for job in jobs])
    return began, rig.answers(began, len(every))


def _all_up(rig: Rig, jobs: Sequence[_Job]) -> tuple[float, int]:
    """The hook's time, and the calls until the last node was up."""
    began, answers = _in_one_hook(rig, jobs)
    if failed := sum(not _runs(job, answers) for job in jobs):
        raise AssertionError(f"{failed} of {len(jobs)} jobs failed")
    return began, _calls_until_answered(rig, began, answers)


def _calls_until_answered(rig: Rig, began: float, answers: Mapping[Node, Answer]) -> int:
    ended = max(each.at for each in answers.values())
    return sum(at <= ended for at in rig.calls(began))


def burst(rig: Rig) -> Iterator[Figure]:
    least = floor.of(rig, 400).create
    began, calls = _all_up(rig, _jobs([4] * 100))
    yield Figure("Overhead", max(rig.created().values()) - began, "s", least, 0.7)
    yield Figure("Compute calls until all are up", calls, "", floor.CALLS, 10)


def placed_burst(rig: Rig) -> Iterator[Figure]:
    least = floor.of(rig, 400).create
    began, calls = _all_up(rig, _jobs([4] * 100, "placed"))
    made = [each for each in rig.operations() if "/resourcePolicies/" in each["targetLink"]]
    exist = max(datetime.fromisoformat(each["endTime"]).timestamp() for each in made)
    first = min(datetime.fromisoformat(each["insertTime"]).timestamp() for each in made)
    soonest = min(datetime.fromisoformat(each["endTime"]).timestamp() for each in made) - first
    last = max(rig.created().values())
    yield Figure("Overhead once the policies exist", last - exist, "s", least, 10)
    yield Figure("Overhead in all", last - began, "s", soonest + least)
    yield Figure("Compute calls until all are up", calls, "", 200)  # a policy and a create for each job


def _arrive(rig: Rig, hook: str, jobs: Sequence[_Job], offsets: Sequence[float]) -> list[float]:
    """Calls the hook for each job, at its own time, whether or not the last has ended."""
    start, hooks = time.time(), list[tuple[float, subprocess.Popen[bytes]]]()
    for id_, (job, offset) in enumerate(zip(jobs, offsets, strict=True), 1):
        sleep(max(start + offset - time.time(), 0))
        hosts = nodes.fold("lab", job)
        hooks.append(rig.begin(hook, hosts, [hosts], first_job=id_))
    if any([process.wait() for _, process in hooks]):  # noqa: C419
        raise ChildProcessError("a hook failed")
    return [began for began, _ in hooks]


def stream(rig: Rig) -> Iterator[Figure]:
    chance, least = random.Random(_SEED), floor.of(rig, 4).create
    jobs = _jobs([chance.randint(1, 4) for _ in range(_STREAM_JOBS)])
    offsets = sorted(chance.uniform(0, _STREAM_SECONDS) for _ in jobs)
    rig.prepare(create_s=_CREATE)
    reads = rig.ask("/usage")["reads"]
    hooked = _arrive(rig, "resume", jobs, offsets)
    answers = rig.answers(hooked[0], sum(map(len, jobs)))
    reads, created = rig.ask("/usage")["reads"] - reads, rig.created()
    served = [max(created[node] for node in job) if _runs(job, answers) else math.inf for job in jobs]
    overheads = sorted(at - began for at, began in zip(served, hooked, strict=True))
    overtaken = sum(at - min(served[n:]) > _OVERTAKEN_BY for n, at in enumerate(served))
    calls = _calls_until_answered(rig, hooked[0], answers)
    yield Figure("Jobs that fail", served.count(math.inf), "", 0, 0)
    yield Figure("Overhead, 95th percentile", overheads[math.ceil(0.95 * len(jobs)) - 1], "s", least, 2)
    yield Figure("Overhead, longest", overheads[-1], "s", least)
    yield Figure("Jobs overtaken", overtaken, "", 0)
    yield Figure("Compute calls a job", calls / len(jobs), "", target=10)
    yield Figure("Firestore reads a job", reads / len(jobs), "", target=30)


def half_room(rig: Rig, nodeset: str) -> Iterator[Figure]:
    rig.ask("/capacity", available=200)
    jobs = _jobs([4] * 100, nodeset)
    random.Random(_SEED).shuffle(jobs)  # or the order of the nodes would pass for that of the jobs
    began, answers = _in_one_hook(rig, jobs)
    runs, created = [_runs(job, answers) for job in jobs], rig.created()
    told = max(each.at for each in answers.values() if each.kind == "failed")
    yield Figure("Jobs that run, of the 50 that fit", sum(runs), "")
    yield Figure("Jobs of the oldest 50 that do not run", runs[:50].count(False), "", 0, 0)
    if created:
        yield Figure(
            "Creates' time until the last machine runs", (max(created.values()) - began) / _CREATE + 1, "", 1
        )
    yield Figure("Creates' time until the last of the others is told", (told - began) / _CREATE, "", 1, 4)


def slow_node(rig: Rig) -> Iterator[Figure]:
    yield Figure("Compute calls until it is up", _all_up(rig, _jobs([1]))[1], "", floor.CALLS, 5)


def suspends(rig: Rig) -> Iterator[Figure]:
    """The hooks are half a second apart, or the agent would send them as one event."""
    jobs = _jobs([4] * 12)
    rig.resume(hostlist(range(48)))
    rig.settle(up=48)
    until(rig.has_addressed_all)
    rig.prepare(delete_s=_DELETE)
    began = _arrive(rig, "suspend", jobs, [n / 2 for n in range(len(jobs))])[0]
    rig.settle(up=0)
    minutes = (time.time() - began) / 60
    yield Figure("Listings a minute", len(rig.calls(began, "list", "aggregatedList")) / minutes, "", 0, 20)
    yield Figure("Compute calls until all are gone", len(rig.calls(began)), "", 48)
