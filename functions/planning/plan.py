"""The whole plan for some nodes."""

from collections.abc import Iterator, Mapping

from functions.model.records import Record
from functions.planning import attempts, feedback, jobs, launches, lifecycle, shortages, tpu_locks
from functions.planning.facts import Facts, Plan
from shared.messages import Feedback
from shared.nodes import Node
from shared.stamps import Want


def make(records: Mapping[Node, Record], facts: Facts) -> Plan:
    """`records` must hold every node that is tied to one of them: see `Snapshot.tied`."""
    plan = Plan(dict(records), dict(facts.in_flight), shortages.remembered(facts))
    tpu_locks.release(plan, facts)
    attempts.advance(plan, facts)
    found = lifecycle.advance_all(plan, facts)
    jobs.keep_together(plan)
    if ready := {node for node, own in found.items() if own.ready}:
        launches.begin(ready, plan, facts)
        jobs.keep_together(plan)
    tpu_locks.hold(plan, facts)
    told = (
        feedback.about(n, plan.records[n], own, facts) for n, own in found.items() if n not in plan.crowded
    )
    plan.feedback = [item for item in told if item]
    return plan


def ahead(synced: Mapping[Node, Want], records: Mapping[Node, Record], facts: Facts) -> Iterator[Feedback]:
    """The nodes of which the cloud knows more than a sync, which holds the whole ledger, does."""
    for node, record in records.items():
        highest = record.want.stamp
        for machine in facts.machines.get(node, ()):
            highest = max(highest, machine.ref.generation)
        if node in synced:
            behind = highest > synced[node].stamp
        else:
            behind = bool(record.want.up or record.machine or record.attempt)
        if behind:
            yield Feedback("ahead", node, highest)
