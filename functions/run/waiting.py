"""Between two rounds: waiting until another could change something."""

from collections.abc import Sequence

from functions.model.machines import Machine, Phase
from functions.model.records import MachineRef
from functions.run.operations import Operations
from functions.run.progress import Awaited, Progress
from functions.run.services import Services
from functions.run.watch import LAUNCHES, LEASE, Watch

_BETWEEN_ROUNDS = 20.0
_SAMPLE = 8  # of the machines that are being deleted
_GATHERING = 0.03  # requests that were sent together end together


def wait(
    services: Services,
    operations: Operations,
    watches: Sequence[Watch],
    progress: Progress,
    awaited: Awaited,
    round_took: float,
) -> None:
    clock, held = services.clock, [each for each in watches if each.held]

    def after(share: float, least: float, most: float) -> float:
        """The longer nothing has happened, the longer the pause."""
        now = clock.now()
        return now + min(max((now - progress.stirred_at) * share, least), most) * (
            0.75 + clock.chance.random() / 2
        )

    def next_look() -> float:
        """A launch that is handed over may need room or its next offer at once. A delete can wait."""
        return after(1 / 4, 0.25, 2.0) if held and held[0].duty is LAUNCHES else clock.now() + LEASE / 4

    if any(each.has_news for each in held if each.duty is LAUNCHES or not progress.scope):
        return
    if awaited.more:
        until = after(1 / 4, max(0.1, round_took / 2), 10.0)
    elif progress.crowded:  # room can also come from creates that this run does not know of
        until = after(1 / 4, max(2.0, 4 * round_took), _BETWEEN_ROUNDS)
    else:
        until = clock.now() + _BETWEEN_ROUNDS
    until = min(until, max(awaited.due, clock.now() + round_took))
    sample = awaited.leaving[:: -(len(awaited.leaving) // _SAMPLE + 1)]
    look, probe = next_look() if held else until, after(1 / 4, 0.15, 5.0) if sample else until
    while (now := clock.now()) < until:
        if operations.wait(awaited.operations, max(min(until, look, probe) - now, 0.0)):
            clock.sleep(_GATHERING if len(awaited.operations) > 1 else 0.0)
            return
        if look <= clock.now() and held:
            if [each for each in held if each.look() and each.duty is LAUNCHES]:
                return
            look = next_look()
        if probe <= clock.now() < until:
            if _any_has_changed(services, sample):
                return
            probe = after(1 / 4, 0.15, 5.0)


def _any_has_changed(services: Services, leaving: Sequence[MachineRef]) -> bool:
    found = services.get_all([(each.kind, each.zone, each.name) for each in leaving]).values()
    return any(
        each is None or (isinstance(each, Machine) and each.phase is not Phase.LEAVING) for each in found
    )
