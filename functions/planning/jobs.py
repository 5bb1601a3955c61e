"""All or nothing for a job, also when its nodes take several requests: slices, groups or nodesets."""

from collections import defaultdict

from functions.model.records import Launch, Record, Stage
from functions.planning.facts import Plan
from shared.messages import one_line
from shared.nodes import Node
from shared.speed import replace


def launching(plan: Plan) -> list[dict[Node, Launch]]:
    """The nodes of each job of several that Slurm has not been given machines for."""
    jobs: dict[tuple[int, int], dict[Node, Launch]] = defaultdict(dict)
    for node, record in plan.records.items():
        if record.want.job and (launch := record.launch) and (launch.peers or launch.stage is Stage.WAITING):
            jobs[record.want.stamp, record.want.job][node] = launch
    return [job for job in jobs.values() if len(job) > 1 or next(iter(job.values())).peers]


def keep_together(plan: Plan) -> None:
    """A job that fails leaves its machines to Slurm's down: deleting one on any other ground is not safe."""
    for job in launching(plan):
        unlike = {id(launch): launch for launch in job.values()}  # thousands of nodes can have the same one
        failed = next((each for each in unlike.values() if each.stage in (Stage.FAILED, Stage.LOST)), None)
        waits = any(each.stage is Stage.WAITING for each in unlike.values())
        peers = _spans(job) if waits and len(job) > 1 and not failed else ()
        changed = {
            key: new for key, old in unlike.items() if (new := _with_job(old, failed, peers)) is not old
        }
        for node, launch in job.items() if changed else ():
            if new_launch := changed.get(id(launch)):
                record = plan.records[node]
                plan.records[node] = Record(record.want, new_launch, *record[2:])


def _with_job(launch: Launch, failed: Launch | None, peers: tuple[tuple[str, int, int], ...]) -> Launch:
    if failed and launch.stage in (Stage.WAITING, Stage.RUNNING):
        error = one_line(f"another node of its job got no machine: {failed.error}")
        launch = replace(launch, stage=Stage.FAILED, error=error)
    return launch if launch.peers == peers else replace(launch, peers=peers)


def _spans(job: dict[Node, Launch]) -> tuple[tuple[str, int, int], ...]:
    numbers = defaultdict(list)
    for nodeset, number in job:
        numbers[nodeset].append(number)
    return tuple((nodeset, min(each), max(each)) for nodeset, each in sorted(numbers.items()))
