"""One run waits for all launches, and one for all deletes. The others hand their nodes over, and return.

Pub/Sub pushes only a few messages at a time, so runs that each waited would hold up the next events. The lease only
says who waits: every plan is still stored by compare-and-swap, so no promise rests on it.
"""

from collections.abc import Callable, Collection, Set
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from functions.model.errors import CloudError
from functions.model.records import Record, Stage
from functions.run.services import Services
from functions.store.documents import VERSION, Conflict, Document, Write
from functions.store.snapshot import BlockKey, blocks_of
from shared import logs
from shared.clock import backoff
from shared.nodes import Node

LEASE = 20.0
_AWAITED_FOR = 450.0  # an older attempt is looked at by each sync
_TRIES = 8


class Duty(NamedTuple):
    path: str
    covers: Callable[[Record, float], bool]  # whether all that a node awaits at that time is in its record


def _launching(record: Record, now: float) -> bool:
    if record.fence:
        return False
    if attempt := record.attempt:
        return not attempt.offer.queues and now < attempt.began + _AWAITED_FOR
    return bool(record.launch and record.launch.stage is Stage.WAITING)


def _deleting(record: Record, _: float) -> bool:
    return bool(record.machine and record.want.down and not (record.attempt or record.fence or record.doubt))


LAUNCHES, DELETES = Duty("cluster/launches", _launching), Duty("cluster/deletes", _deleting)


class _Lease(BaseModel):
    holder: str = ""
    until: float = 0.0
    handed: int = 0  # counts the hand-overs
    blocks: frozenset[BlockKey] = frozenset()
    crowded: bool = False  # some launches wait for room, so later ones must queue behind them


class Watch:
    """One run's part in one duty."""

    def __init__(self, services: Services, duty: Duty, name: str, term: float) -> None:
        """A run's `name` is its event's, so a push that is delivered again goes on where the last one died.

        From `term` on it holds no lease, so that another run takes over before this one's time is up.
        """
        self._documents, self._clock = services.documents, services.clock
        self.duty, self._name, self._term = duty, name, term
        self.held = False
        self._lease, self._revision = _Lease(), object()
        self._fresh = False  # nothing of this run's has been written since it was read
        self._served: int | None = None  # the last hand-over whose blocks a round has read

    @property
    def blocks(self) -> Set[BlockKey]:
        return self._lease.blocks if self.held else frozenset()

    @property
    def has_news(self) -> bool:
        return self.held and (self._served != self._lease.handed or self._is_anothers)

    @property
    def _is_anothers(self) -> bool:
        return self._lease.holder != self._name and self._clock.now() < self._lease.until

    @property
    def must_queue(self) -> bool:
        return self._is_anothers and self._lease.crowded

    def anothers(self) -> Set[BlockKey]:
        return self._lease.blocks if self._is_anothers else frozenset()

    def see(self, document: Document | None, in_a_round: bool = False) -> None:
        read = self.blocks
        try:
            self._lease = _Lease.model_validate_json(document.fields["data"]) if document else _Lease()
        except (KeyError, ValidationError):
            self._lease = _Lease()
        self._revision, self._fresh = document.revision if document else None, True
        if in_a_round and self.held and self._lease.blocks <= read:
            self._served = self._lease.handed

    def settle(self, waiting: Collection[Node], crowded: bool) -> bool:
        """Takes, keeps or ends the duty. Returns whether another run now waits for these nodes."""
        if not (waiting or self.held or (self._lease.blocks and not self._is_anothers)):
            return False
        try:
            for tries in range(1, _TRIES):
                try:
                    return self._settle(blocks_of(waiting), crowded)
                except Conflict:
                    self._clock.sleep(backoff(tries, self._clock.chance.random(), first=0.01, longest=0.5))
        except CloudError as error:
            logs.warning("Firestore failed", error=error.text)
        self.held = self.held and bool(waiting)
        return False

    def _settle(self, blocks: Set[BlockKey], crowded: bool) -> bool:
        if not self._fresh:
            self._read()
        old = self._lease
        if self._is_anothers:
            self.held = False
            if blocks:
                self._write(handed=old.handed + 1, blocks=old.blocks | blocks, crowded=old.crowded or crowded)
            return True
        if old.blocks and self._served != old.handed:
            blocks, crowded = old.blocks | blocks, crowded or old.crowded
        else:
            self._served = old.handed
        if not blocks and (old.holder or old.blocks):
            self._write(holder="", until=0.0, blocks=frozenset(), crowded=False)
        elif blocks and (self._is_due or (old.blocks, old.crowded) != (blocks, crowded)):
            self._renew(blocks=frozenset(blocks), crowded=crowded)
        self.held = bool(blocks)
        return False

    def look(self) -> bool:
        """Between rounds. Returns whether one is needed."""
        try:
            self._read()
            if self._is_due and not self._is_anothers:
                self._renew()
        except (Conflict, CloudError):
            return False  # the next look, or the next round, tries again
        return self.has_news

    @property
    def _is_due(self) -> bool:
        lease = self._lease
        return lease.holder != self._name or lease.until < min(self._clock.now() + LEASE / 2, self._term)

    def _read(self) -> None:
        self.see(self._documents.read([self.duty.path]).get(self.duty.path))

    def _renew(self, **changes: object) -> None:
        self._write(holder=self._name, until=min(self._clock.now() + LEASE, self._term), **changes)

    def _write(self, **changes: object) -> None:
        new, self._fresh = self._lease.model_copy(update=changes), False
        fields = {"version": VERSION, "data": new.model_dump_json()}
        self._documents.commit([Write(self.duty.path, fields, self._revision)])
        self._lease = new
