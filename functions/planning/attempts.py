"""An attempt from its first send until it has ended."""

from collections.abc import Callable, Sequence

from functions.model.errors import Cause
from functions.model.machines import Outcome
from functions.model.records import Attempt, Record
from functions.planning import endings, shortages
from functions.planning.facts import Facts, Plan, Reply, Send, open_attempts
from functions.planning.tpu_locks import FUNCTION_LIFE
from shared.clock import backoff
from shared.nodes import Node
from shared.speed import replace

RESEND_AFTER = 10.0
_SILENT_AFTER = 5  # sends with no answer


def refusal(attempt: Attempt, reply: Reply | None) -> Outcome | None:
    """The attempt's end, if the reply proves it. A refused resend says little about the sends before it."""
    if not reply or not reply.error or reply.send != attempt.sends or attempt.operation:
        return None
    first = attempt.is_first_send
    last, since = attempt.throttled
    outlasted = last >= attempt.sends - 1 and attempt.due > since + FUNCTION_LIFE  # any that could yet land
    if reply.error.cause is Cause.TRANSIENT or (
        reply.error.cause is Cause.THROTTLED and not (first or outlasted)
    ):
        return None
    return Outcome(reply.error, 0 if first else None)


def advance(plan: Plan, facts: Facts) -> None:
    for attempt, nodes in sorted(open_attempts(plan.records).items(), key=_worst_first(facts)):
        if ending := facts.endings.get(attempt.id):
            endings.close(attempt, nodes, ending, plan, facts)
            continue
        _count(attempt, nodes, plan, facts)
        if attempt.id in facts.queued:
            # It may wait for hours, so no run waits with it: each sync looks again.
            if endings.abandoned(attempt, nodes, plan) or facts.now >= attempt.expires:
                plan.withdrawals.append(Send(attempt, tuple(nodes)))
                plan.waiting.update(nodes)
            continue
        reply = facts.replies.get(attempt.id)
        if reply and not reply.operation and reply.send != attempt.sends:
            reply = None
        if _is_unsent(attempt, reply) and endings.abandoned(attempt, nodes, plan):
            endings.drop(attempt, nodes, plan)
            continue
        if reply and reply.error and reply.error.cause is Cause.TRANSIENT and attempt.sends >= _SILENT_AFTER:
            shortages.put_last(attempt, reply.error.text, plan, facts)
        following = _follow(attempt, reply, facts)
        if following.sends > attempt.sends:
            plan.sends.append(Send(following, tuple(nodes)))
        plan.waiting.update(nodes)
        for node in nodes if reply or following != attempt else ():
            want, launch, _, *rest = plan.records[node]
            record = Record._make((want, launch, following, *rest))
            if reply and reply.error and (launch := endings.waiting_for(attempt, record)):
                record = record._replace(launch=endings.with_error(launch, attempt.offer, reply.error))
            plan.records[node] = record


def _worst_first(facts: Facts) -> Callable[[tuple[Attempt, object]], int]:
    """What a rollback gave back must be known before the refusals that it may have caused are judged."""
    return lambda pair: -ending.outcome.undone if (ending := facts.endings.get(pair[0].id)) else 0


def _count(attempt: Attempt, nodes: Sequence[Node], plan: Plan, facts: Facts) -> None:
    """Against the limit on bulk operations. One that cannot be followed must not keep others from starting."""
    if attempt.id not in plan.in_flight or not attempt.offer.in_bulk or attempt.singly:
        return
    if not attempt.operation and not ((reply := facts.replies.get(attempt.id)) and reply.error):
        return  # it may only be waiting for its placement policy, and then needs its place
    if attempt.id in facts.running:
        plan.in_flight[attempt.id] = len(nodes)
    elif attempt.id in facts.finished or attempt.id in facts.unread or facts.outage(attempt.offer):
        plan.in_flight[attempt.id] = 0


def _is_unsent(attempt: Attempt, reply: Reply | None) -> bool:
    """So far it has only waited for its placement policy."""
    return bool(
        reply and not (reply.operation or reply.error) and attempt.is_first_send and attempt.offer.in_bulk
    )


def _follow(attempt: Attempt, reply: Reply | None, facts: Facts) -> Attempt:
    if attempt.operation:
        return attempt
    if reply and reply.operation:
        return replace(attempt, operation=reply.operation)
    if reply and refusal(attempt, reply):
        return attempt  # it has ended, but what it left could not be read yet
    if reply:
        longest = 30.0 if reply.error else 3.0
        unsent = attempt.sends if _is_unsent(attempt, reply) else attempt.unsent
        due = facts.now + backoff(attempt.sends, facts.jitter, longest=longest)
        if reply.error and reply.error.cause is Cause.THROTTLED:
            last, since = attempt.throttled
            attempt = replace(
                attempt, throttled=(attempt.sends, since if last >= attempt.sends - 1 else facts.now)
            )
        return replace(attempt, due=due, unsent=unsent)
    if facts.now >= attempt.due:
        # Even for a stamp that is long superseded: only the cloud's answer shows that nothing more will come.
        return replace(attempt, sends=attempt.sends + 1, due=facts.now + RESEND_AFTER)
    return attempt
