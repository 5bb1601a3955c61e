"""What the running agent knows of its own stamps, whatever becomes of the ledger."""

from collections.abc import Mapping

from shared.nodes import Node
from shared.speed import replace
from shared.stamps import next_stamp
from tidegate.controller.entries import Entry


class Memory:
    """A down that the ledger has forgotten may still be on its way to the cloud, and would delete any machine of an
    earlier stamp. So no such machine may be made or kept for Slurm."""

    def __init__(self, since: float) -> None:
        """Stamps from before `since` may have come from a backup."""
        self._first_stamp = next_stamp(0, since)
        self._trusted_from: dict[Node, int] = {}
        self._floors: dict[Node, int] = {}

    def trust(self, lead: Node, entry: Entry) -> None:
        """For an entry that a reading of Slurm has stamped or vouched for."""
        self._trusted_from[lead] = entry.stamp
        self._floors[lead] = max(entry.floor, self._floors.get(lead, 0))

    def doubts(self, lead: Node, entry: Entry) -> bool:
        return entry.floor < entry.stamp < self._trusted_from.get(lead, self._first_stamp)

    def trusted(self, entries: Mapping[Node, Entry]) -> dict[Node, Entry]:
        """Those that may be published, each with the highest floor that is remembered."""
        found = {}
        for lead, entry in entries.items():
            if entry.stamp and not self.doubts(lead, entry):
                floor = self._floors.get(lead, 0)
                found[lead] = replace(entry, floor=floor) if entry.floor < floor < entry.stamp else entry
        return found
