"""A run's task, and the values that each of its rounds hands to the next. All of this is pure."""

import math
from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

from functions.model.machines import Machine, Phase
from functions.model.records import Attempt, MachineRef, Stage
from functions.planning.facts import Delete, Facts, Plan, Reply, open_attempts
from shared.messages import Asked, Feedback
from shared.nodes import Node
from shared.stamps import Want

_SUSPECT_SECONDS = 30.0


class Task(NamedTuple):
    nodes: Collection[Node] | None  # None for the whole cluster
    wants: Mapping[Node, Want] = {}
    # For a sync, the nodes whose `up` or `gone` the controller has. Its wants are then the whole ledger.
    answered: Collection[Node] | None = None
    asked: Asked | None = None  # for an event
    suspect: str = ""  # the id of a machine that is said to be dying
    method: str = ""  # of the audit log entry that says so
    thorough: bool = False  # also look for machines of kinds that the cluster does not use
    digest: str = ""  # of a sync's wants, and of which are answered
    name: str = ""  # of an event: the same at each delivery

    def is_news(self, item: Feedback, touched: Set[Node]) -> bool:
        """`up` and `gone` are said when a record changes, and after that until a sync shows them heard."""
        if item.kind not in ("up", "gone") or item.node in touched or self.nodes is not None:
            return True
        if self.answered is None:
            return False
        return item.node not in self.answered and self.wants.get(item.node, Want()).stamp == item.stamp


class Calls(NamedTuple):
    """What has come of the run's actions so far."""

    replies: Mapping[str, Reply] = {}  # to the last round's creates, by attempt id
    accepted: Mapping[str, Delete] = {}  # by machine id
    unsure: Set[Node] = frozenset()  # a call for these got no answer, and so may yet take effect
    refused: Set[Node] = frozenset()  # for these, this run can do no more
    untold: Set[Node] = frozenset()  # the last round's feedback about these could not be sent


class Progress(NamedTuple):
    """A run for some nodes waits for them, and for those that are handed over to it. One for the whole cluster
    waits only for what it began itself, or slow operations would pile up a run for every sync."""

    began: float
    stirred_at: float  # when it last began an attempt, or was handed a node
    scope: Set[Node] | None  # what it waits for, and the next round plans for; None for the whole cluster
    calls: Calls = Calls()
    watching: bool = False  # the next round must read its machines again
    crowded: bool = False  # some nodes wait for room among the creates

    @classmethod
    def start(cls, task: Task, now: float) -> "Progress":
        return cls(now, now, None if task.nodes is None else set(task.nodes))

    def after(self, task: Task, facts: Facts, plan: Plan, calls: Calls, handed: Set[Node]) -> "Progress":
        suspect = task.suspect if facts.now < self.began + _SUSPECT_SECONDS else ""
        suspected = {
            node
            for node in (plan.records if suspect else ())
            for each in facts.machines.get(node, ())
            if suspect == (each.ref.name if each.ref.kind == "tpu" else each.ref.id)
        }
        own = {*(self.scope or ()), *(delete.node for delete in plan.deletes)}
        begun = any(each.attempt.sends == 1 for each in plan.sends)
        stirred_at = facts.now if begun or not handed <= own else self.stirred_at
        own.update(handed, *(each.nodes for each in (*plan.sends, *plan.withdrawals)))
        own.update(plan.crowded if task.asked else ())
        scope = (plan.waiting.union(calls.untold, suspected) & own) - calls.refused
        return Progress(
            self.began, stirred_at, scope, calls, bool(plan.watching or suspected), bool(plan.crowded)
        )


class Awaited(NamedTuple):
    """What a run can wait for without a round, which costs far more."""

    operations: Mapping[Attempt, list[Node]]  # oldest first
    leaving: list[MachineRef]
    due: float  # the next time that a record names
    more: bool  # some nodes wait for what only a round shows

    @classmethod
    def of(cls, progress: Progress, facts: Facts, plan: Plan) -> "Awaited":
        operations: dict[object, tuple[Attempt, list[Node]]] = {}
        scope, dues = progress.scope or set(), set[float]()
        rest = set(scope)
        for attempt, nodes in open_attempts(plan.records).items():
            if rest.isdisjoint(nodes) or attempt.offer.queues or attempt.id in facts.finished:
                continue
            if attempt.operation:
                # A job's single creates end at about the same time, so its last stands for them all.
                operations[plan.records[nodes[0]].want if attempt.singly else attempt] = attempt, nodes
            dues.add(math.inf if attempt.operation else attempt.due)
            if not facts.outage(attempt.offer) and (attempt.operation or attempt.due > facts.now):
                rest.difference_update(nodes)
        leaving, more = [], bool(progress.calls.untold)
        for node in sorted(rest):
            record, machines = plan.records[node], facts.machines.get(node, ())
            if record.fence or record.attempt:
                more = True
            elif len(machines) == 1 and _is_leaving(machines[0], progress.calls):
                leaving.append(machines[0].ref)
            elif record.launch and record.launch.stage is Stage.WAITING and node not in plan.watching:
                dues.update((record.launch.due, record.launch.singly_due))
            else:
                more = True
        due = min((each for each in dues if each > facts.now), default=math.inf)
        return cls(dict(sorted(operations.values(), key=lambda pair: pair[0].began)), leaving, due, more)


def _is_leaving(machine: Machine, calls: Calls) -> bool:
    return machine.phase is Phase.LEAVING or machine.ref.id in calls.accepted
