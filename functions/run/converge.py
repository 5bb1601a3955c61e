"""One run of a function: rounds of read, plan, store and act, until its nodes are settled."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from functions.model.errors import CloudError
from functions.model.machines import Machine
from functions.model.records import BLANK, Stage
from functions.planning import plan as planner
from functions.planning.facts import Delete, Facts, Plan
from functions.run import waiting
from functions.run.actor import Actor
from functions.run.observer import Observer, Reading
from functions.run.progress import Awaited, Progress, Task
from functions.run.quiet import Quiet
from functions.run.services import Services
from functions.run.watch import DELETES, LAUNCHES, Watch
from functions.store.documents import Conflict
from shared import logs
from shared.clock import backoff
from shared.nodes import Node

RUN_SECONDS = 450.0  # leaves the last round of calls time to end inside a 540 s function
_LAST_SYNC = 70.0  # so long before that a run gives up its leases, and a sync comes in time to take over
_TO_STORE = 10.0  # so much longer it goes on, if it would otherwise lose the replies to its creates
_STORE_TRIES = 6


class Result(NamedTuple):
    machines: Sequence[Machine]  # as its first round listed them, in a run for the whole cluster
    deletions: list[tuple[Delete, bool]]  # that the cloud accepted, and whether the machine was then gone
    disks_suspected: bool  # a machine was lost, or a name was taken


class _Stored(NamedTuple):
    changed: Set[Node]
    wrote: bool
    disks_suspected: bool


def converge(services: Services, task: Task) -> Result:
    """Raises CloudError if Firestore stays out of reach. What is unsettled goes on in a later run."""
    quiet = Quiet(services, task) if task.nodes is None else None
    if quiet and (listed := quiet.machines()) is not None:
        return Result(listed, [], False)
    clock, watches = services.clock, _watches(services, task)
    observer, actor = Observer(services, task, watches), Actor(services, task.asked)
    progress = Progress.start(task, clock.now())
    machines, touched, absent, disks_suspected = list[Machine](), set[Node](), set[str](), False
    conflicts = failures = 0
    while (began := clock.now()) < progress.began + RUN_SECONDS + _TO_STORE * bool(progress.calls.replies):
        try:
            reading = observer.read(progress)
            plan = planner.make(reading.records, facts := reading.facts)
            stored = _store(reading, plan)
        except Conflict:
            conflicts += 1
            clock.sleep(backoff(conflicts, clock.chance.random(), first=0.02, longest=1.0))
            continue
        except CloudError as error:
            failures += 1
            if failures >= _STORE_TRIES or not error.passing:
                raise
            logs.warning("Firestore failed", error=error.text)
            clock.sleep(backoff(failures, clock.chance.random()))
            continue
        conflicts = failures = 0
        touched |= stored.changed
        absent |= facts.absent
        disks_suspected |= stored.disks_suspected
        news = [item for item in plan.feedback if task.is_news(item, touched)]
        if quiet and progress.scope is None:
            machines = _listed(facts)
            news += planner.ahead(task.wants, plan.records, facts) if task.answered is not None else ()
            if not (news or stored.wrote):
                quiet.mark(facts, plan)
        calls = actor.act(plan, news, facts.cluster, began)
        progress = progress.after(task, facts, plan, calls, reading.snapshot.passed)
        if plan.sends:
            continue  # the next round stores the replies
        actor.recount()
        progress = _hand_over(watches if task.asked else (), progress, facts, plan)
        if not progress.scope and not any(each.held for each in watches):
            break
        awaited = Awaited.of(progress, facts, plan)
        waiting.wait(services, observer.operations, watches, progress, awaited, clock.now() - began)
    else:
        logs.warning("the run's time is up, and a later one will go on", nodes=len(progress.scope or ()))
    deletions = [(delete, id_ in absent) for id_, delete in progress.calls.accepted.items()]
    return Result(machines, deletions, disks_suspected)


def preview(services: Services, task: Task) -> tuple[Plan, list[Machine]]:
    """What the first round would do, and the machines that it lists. Nothing is stored or sent."""
    observer = Observer(services, task, _watches(services, task))
    reading = observer.read(Progress.start(task, services.clock.now()))
    return planner.make(reading.records, reading.facts), _listed(reading.facts)


def _watches(services: Services, task: Task) -> list[Watch]:
    """A sync waits for its own deletes, since it records them as the removal of orphans."""
    term = services.clock.now() + RUN_SECONDS - _LAST_SYNC
    duties = [LAUNCHES] if task.nodes is None else [LAUNCHES, DELETES]
    return [Watch(services, duty, task.name, term) for duty in duties]


def _hand_over(watches: Sequence[Watch], progress: Progress, facts: Facts, plan: Plan) -> Progress:
    scope = progress.scope or set()
    for watch in watches:
        covers = watch.duty.covers
        nodes = {node for node in scope - progress.calls.untold if covers(plan.records[node], facts.now)}
        if watch.settle(nodes, crowded=not plan.crowded.isdisjoint(nodes)):
            scope -= nodes
    return progress._replace(scope=scope)


def _listed(facts: Facts) -> list[Machine]:
    return [machine for listing in facts.listings.values() for machine in listing.machines]


def _store(reading: Reading, plan: Plan) -> _Stored:
    snapshot, _, facts, pages = reading
    stored = snapshot.records
    changed = {n: r for n, r in plan.records.items() if r is not (old := stored.get(n, BLANK)) and r != old}
    wrote = snapshot.save(changed, plan.in_flight, plan.shortages, pages)
    lost = {n: r.launch for n, r in changed.items() if r.launch and r.launch.stage is Stage.LOST}
    for node, launch in lost.items():
        if stored.get(node, BLANK).launch != launch:
            logs.warning("a machine was lost", node=node.name(facts.cluster.name), text=launch.error)
    return _Stored(
        changed.keys(), wrote, bool(lost) or any(e.outcome.name_clash for e in facts.endings.values())
    )
