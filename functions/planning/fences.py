"""Keeping late calls away from a preserved TPU's next life.

Such a TPU can be reached only by a name that its next life shares. So a run stores a hold before it sends any call
to one, and drops it once the call is answered. The next life begins only when no hold is left.
"""

from functions.planning.facts import Facts, Plan
from functions.records import Fence

FUNCTION_LIFE = 600.0  # a function is ended after 540 s


def release(plan: Plan, facts: Facts) -> None:
    for node, record in plan.records.items():
        if record.fence:
            answered = facts.hold if node not in facts.unsure else None
            holds = tuple(each for each in record.fence.holds if each != answered and facts.now < each[1])
            plan.records[node] = record._replace(fence=Fence(holds))
        elif node in facts.parked or any(each.ref.fixed_name for each in facts.machines.get(node, ())):
            # Firestore has not seen this TPU's whole life, so it may have lost a hold.
            plan.records[node] = record._replace(fence=Fence((("", facts.now + FUNCTION_LIFE),)))


def hold(plan: Plan, facts: Facts) -> None:
    nodes = {delete.node for delete in plan.deletes if delete.machine.fixed_name}
    nodes.update(*(send.nodes for send in plan.sends if send.attempt.fixed_name))
    plan.watching |= bool(nodes)  # the hold is dropped only with a listing that shows what the call did
    for node in nodes:
        record = plan.records[node]
        holds = {facts.hold, *(record.fence.holds if record.fence else ())}
        plan.records[node] = record._replace(fence=Fence(tuple(sorted(holds))))
