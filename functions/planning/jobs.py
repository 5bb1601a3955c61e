"""All or nothing for a job, also when its nodes take several requests: slices, groups or nodesets."""

from collections import defaultdict
from dataclasses import replace

from functions.planning.facts import Plan
from functions.records import Launch, Stage
from shared.messages import one_line
from shared.nodes import Node


def launching(plan: Plan) -> list[dict[Node, Launch]]:
    """The nodes of each job that Slurm has not been given machines for."""
    jobs: dict[tuple[int, int], dict[Node, Launch]] = defaultdict(dict)
    for node, (want, launch, *_) in plan.records.items():
        if launch and want.job and (launch.peers or launch.stage is Stage.WAITING):
            jobs[want.stamp, want.job][node] = launch
    return list(jobs.values())


def keep_together(plan: Plan) -> None:
    """A job that fails leaves its machines to Slurm's down: deleting one on any other ground is not safe."""
    for job in launching(plan):
        failed = next((each for each in job.values() if each.stage in (Stage.FAILED, Stage.LOST)), None)
        waiting = {node for node, each in job.items() if each.stage is Stage.WAITING}
        peers = _spans(job) if waiting and len(job) > 1 and not failed else ()
        for node, launch in job.items():
            if failed and launch.stage in (Stage.WAITING, Stage.RUNNING):
                error = one_line(f"another node of its job got no machine: {failed.error}")
                launch = replace(launch, stage=Stage.FAILED, error=error)
            if launch.peers != peers:
                launch = replace(launch, peers=peers)
            if launch is not job[node]:
                plan.records[node] = plan.records[node]._replace(launch=launch)


def _spans(job: dict[Node, Launch]) -> tuple[tuple[str, int, int], ...]:
    numbers = defaultdict(list)
    for node in job:
        numbers[node.nodeset].append(node.number)
    return tuple((nodeset, min(each), max(each)) for nodeset, each in sorted(numbers.items()))
