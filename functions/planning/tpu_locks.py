"""Keeping late calls away from a preserved TPU once it is started again.

Such a TPU can be reached only by a name that it keeps. So a run stores a hold on its lock before it sends any call
to one, and drops it once the call is answered. The TPU is started again only when no hold is left.

An emptied Firestore loses the holds, so one is assumed for each such TPU that is then found. That leaves the TPU
that is not found, having been deleted while a second delete was on its way. So no delete is sent under any hold.
"""

from functions.model.records import TpuLock
from functions.planning.facts import Delete, Facts, Plan

FUNCTION_LIFE = 600.0  # a function is ended after 540 s


def release(plan: Plan, facts: Facts) -> None:
    for node, record in plan.records.items():
        if record.fence:
            answered = facts.hold if node not in facts.unsure else None
            holds = tuple(each for each in record.fence.holds if each != answered and facts.now < each[1])
            plan.records[node] = record._replace(fence=TpuLock(holds))
        elif node in facts.stopped or any(each.ref.fixed_name for each in facts.machines.get(node, ())):
            # Firestore has not known this TPU from its start, so it may have lost a hold.
            plan.records[node] = record._replace(fence=TpuLock((("", facts.now + FUNCTION_LIFE),)))


def hold(plan: Plan, facts: Facts) -> None:
    def must_wait(delete: Delete) -> bool:
        fence = plan.records[delete.node].fence
        return delete.machine.fixed_name and not delete.only_stop and bool(fence and fence.holds)

    plan.deletes = [delete for delete in plan.deletes if not must_wait(delete)]
    nodes = {delete.node for delete in plan.deletes if delete.machine.fixed_name}
    nodes.update(*(send.nodes for send in plan.sends if send.attempt.fixed_name))
    plan.watching.update(nodes)  # the hold is dropped only with a listing that shows what the call did
    for node in nodes:
        record = plan.records[node]
        holds = {facts.hold, *(record.fence.holds if record.fence else ())}
        plan.records[node] = record._replace(fence=TpuLock(tuple(sorted(holds))))
