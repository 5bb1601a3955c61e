"""Sending a plan's create requests."""

from collections import defaultdict
from collections.abc import Sequence

from functions.model.api import caught
from functions.model.errors import Cause, CloudError
from functions.planning.facts import Reply, Send
from functions.run.services import Services

_SENDS_TO_PREPARE = 150  # about five minutes


def send_all(services: Services, sends: Sequence[Send]) -> dict[str, Reply]:
    """By attempt id."""
    again = [each for each in sends if not each.attempt.is_first_send]
    found = dict(zip(again, services.each(lambda each: _earlier(services, each), again), strict=True))
    results = {each: result for each in sends if (result := found.get(each) or _obstacle(services, each))}
    lanes: dict[object, list[Send]] = defaultdict(list)
    for each in (each for each in sends if each not in results):
        attempt = each.attempt
        alike = each.nodes[0].nodeset, attempt.offer, attempt.placement, attempt.singly and attempt.generation
        lanes[alike if attempt.offer.in_bulk else attempt.id].append(each)
    answers = services.each(lambda lane: _send(services, lane), list(lanes.values()))
    for lane, some in zip(lanes.values(), answers, strict=True):
        results |= zip(lane, some, strict=True)
    return {each.attempt.id: _reply(each, results[each]) for each in sends}


def _earlier(services: Services, send: Send) -> str | CloudError | None:
    """Google does not say how long it remembers a request id, so a resend first looks for the original."""
    found = caught(services.fleets[send.attempt.offer.kind].find, send.attempt, send.nodes)
    return CloudError(Cause.TRANSIENT, found.text) if isinstance(found, CloudError) else found


def _obstacle(services: Services, send: Send) -> CloudError | None:
    """Like a throttled send, this one has no effect, and ends the attempt once no earlier one can land."""
    nodeset = services.cluster.nodesets.get(send.nodes[0].nodeset)
    if nodeset and nodeset.machine_kind == send.attempt.offer.kind:
        return None
    return CloudError(Cause.THROTTLED, "the nodeset has left cluster.yaml")


def _send(services: Services, lane: Sequence[Send]) -> Sequence[str | CloudError]:
    """Bulk requests for one offer go one after another, so that the oldest jobs get what there is."""
    if not lane[0].attempt.singly:
        fleet = services.fleets[lane[0].attempt.offer.kind]
        return [caught(fleet.create, each.attempt, each.nodes) for each in lane]
    results = caught(services.create_singly, [(each.attempt, each.nodes[0]) for each in lane])
    return [results] * len(lane) if isinstance(results, CloudError) else results


def _reply(send: Send, result: str | CloudError) -> Reply:
    sends = send.attempt.sends
    if not result and sends > _SENDS_TO_PREPARE:
        result = CloudError(Cause.INVALID, "what it needs never became ready")
    return Reply(sends, error=result) if isinstance(result, CloudError) else Reply(sends, result)
