"""Records in Firestore, as ranges in blocks of 128 nodes, and the document that all launches share."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from functions.model.errors import Cause, CloudError
from functions.model.records import BLANK, Attempt, Doubt, Launch, MachineRef, Record, Shortage, TpuLock
from functions.store.documents import VERSION, Document, Documents, Write, note
from shared import logs
from shared.nodes import Node, span, spread
from shared.stamps import Want

BLOCK = 128
_BLOCKS = "blocks"
_IN_FLIGHT = "cluster/in-flight"
QUIET = "cluster/quiet"  # every change to a block clears it
_BLOCKS_PER_COMMIT = 50  # well inside Firestore's 10 MiB
_NONE = (None,) * len(Record._fields)
_new_record = partial(tuple.__new__, Record)
_SHORTAGES = TypeAdapter(dict[str, Shortage])


class _Block(BaseModel):
    """Each list holds (first, last, value) for the field of Record that has its name."""

    want: list[tuple[int, int, Want]] = []
    launch: list[tuple[int, int, Launch]] = []
    attempt: list[tuple[int, int, Attempt]] = []
    machine: list[tuple[int, int, MachineRef]] = []
    fence: list[tuple[int, int, TpuLock]] = []
    doubt: list[tuple[int, int, Doubt]] = []


BlockKey = tuple[str, int]


def blocks_of(nodes: Iterable[Node]) -> set[BlockKey]:
    return {(nodeset, number // BLOCK) for nodeset, number in nodes}


def _path(block: BlockKey) -> str:
    return f"{_BLOCKS}/{block[0]}.{block[1]}"


class Snapshot:
    """What was read. Saving succeeds only if none of the documents that it changes has changed since."""

    def __init__(
        self,
        documents: Documents,
        nodes: Collection[Node] | None,
        blocks: Collection[BlockKey] = (),
        also: Callable[[Record], bool] | None = None,
        beside: Sequence[str] = (),
    ) -> None:
        """Reads the nodes' blocks, or all if None, and those of every node that is tied to them.

        It also reads `blocks` and the documents `beside`. A node whose record passes `also` counts as one of `nodes`.
        """
        self._documents = documents
        self._revisions: dict[str, object] = {}
        self._unreadable: set[str] = set()
        self.records: dict[Node, Record] = {}
        wanted = set(map(_path, blocks_of(nodes or ()).union(blocks)))
        while True:
            found = documents.read([_IN_FLIGHT, *beside, *(sorted(wanted) if nodes is not None else ())])
            self._take_in_flight(found.pop(_IN_FLIGHT, None))
            self.beside = {path: found.pop(path, None) for path in beside}
            # In this order, an attempt that is counted but in no block has either ended or lost its block.
            self._take(documents.read_all(_BLOCKS) if nodes is None else found)
            self.passed = {node for node, record in self.records.items() if also(record)} if also else set()
            # One read is consistent in itself, so a wider one replaces it and is not added to it.
            if nodes is None or (spanned := self._spanned(self.tied({*nodes, *self.passed}))) <= wanted:
                return
            wanted |= spanned

    def tied(self, nodes: Iterable[Node]) -> set[Node]:
        """With every node that shares an attempt or a launching job with one of them: they are planned as one."""
        tied = set(nodes)
        if self._bound.keys() <= tied:
            return tied
        while ties := {tie for node in tied & self._bound.keys() for tie in _ties(self._bound[node])}:
            more = {node for node, record in self._bound.items() if not ties.isdisjoint(_ties(record))} - tied
            if not more:
                break
            tied |= more
        return tied

    def _spanned(self, nodes: set[Node]) -> set[str]:
        spans: set[tuple[str, int, int]] = set()
        bound = ((node.nodeset, record) for node, record in self._bound.items() if node in nodes)
        for nodeset, launch, attempt in {(name, record.launch, record.attempt) for name, record in bound}:
            spans.update(launch.peers if launch else (), [(nodeset, *attempt.span)] if attempt else ())
        return {
            _path((nodeset, block))
            for nodeset, first, last in spans
            for block in range(first // BLOCK, last // BLOCK + 1)
        }

    def _take_in_flight(self, document: Document | None) -> None:
        if document and document.fields.get("version") != VERSION:
            raise CloudError(Cause.INVALID, f"{_IN_FLIGHT} was written by a later release")
        self.in_flight: Mapping[str, int] = document.fields["attempts"] if document else {}
        self.shortages = _SHORTAGES.validate_json(document.fields.get("shortages", "{}")) if document else {}
        self.pages: int = document.fields.get("pages", 0) if document else 0  # of the last listing of VMs
        self._in_flight_revision = document.revision if document else None

    def _take(self, found: Mapping[str, Document]) -> None:
        self._revisions = {path: document.revision for path, document in found.items()}
        self.records, self._unreadable = {}, set()
        for path, (fields, _) in found.items():
            try:
                if fields.get("version") != VERSION:
                    raise ValueError(f"it has format version {fields.get('version')}")
                self.records |= _decode(fields["nodeset"], fields["data"])
            except (KeyError, ValueError, ValidationError) as error:
                self._unreadable.add(path)
                logs.error(
                    "a block cannot be read, so its nodes are left alone", block=path, error=str(error)
                )
        self._bound = {n: r for n, r in self.records.items() if r.attempt or (r.launch and r.launch.peers)}

    @property
    def whole(self) -> bool:
        return not self._unreadable

    def readable(self, nodes: Iterable[Node]) -> set[Node]:
        if self.whole:
            return set(nodes)
        return {node for node in nodes if _path((node.nodeset, node.number // BLOCK)) not in self._unreadable}

    def save(
        self,
        changed: Mapping[Node, Record],
        in_flight: Mapping[str, int],
        shortages: dict[str, Shortage],
        pages: int | None = None,
    ) -> bool:
        """Raises Conflict. Attempts and their count change in one commit, the last. Returns whether it wrote."""
        stored = self.records
        records = {**stored, **changed} if changed else {}
        with_attempts = blocks_of(
            n
            for n, r in changed.items()
            if r.attempt is not (old := stored.get(n, BLANK).attempt) and r.attempt != old
        )
        rest = [self._write(block, records) for block in sorted(blocks_of(changed) - with_attempts)]
        last = [self._write(block, records) for block in sorted(with_attempts)]
        pages = self.pages if pages is None else pages
        if (in_flight, shortages, pages) != (self.in_flight, self.shortages, self.pages):
            text = _SHORTAGES.dump_json(shortages).decode()
            fields = {"version": VERSION, "attempts": dict(in_flight), "shortages": text, "pages": pages}
            last.append(Write(_IN_FLIGHT, fields, self._in_flight_revision))
        # Firestore keeps a document's revision if a write does not change it.
        stir = [note(QUIET, {"stirred": os.urandom(8).hex()})] if changed else []
        while len(rest) > _BLOCKS_PER_COMMIT:
            self._documents.commit(rest[:_BLOCKS_PER_COMMIT] + stir)
            del rest[:_BLOCKS_PER_COMMIT]
        if rest or last:
            self._documents.commit(rest + last + stir)
        return bool(changed or last)

    def _write(self, block: BlockKey, records: Mapping[Node, Record]) -> Write:
        (nodeset, number), path = block, _path(block)
        first = number * BLOCK
        rows = [records.get(node, _NONE) for node in span(nodeset, first, first + BLOCK - 1)]
        lists: dict[str, Any] = {
            field: list(_runs(first, column))
            for field, column in zip(Record._fields, zip(*rows, strict=True), strict=True)
        }
        data = _Block.model_construct(None, **lists).model_dump_json(exclude_defaults=True)
        return Write(path, {"version": VERSION, "nodeset": nodeset, "data": data}, self._revisions.get(path))


def _runs(first: int, values: Iterable[object]) -> Iterator[tuple[int, int, object]]:
    for value, same in groupby(values):
        count = len(list(same))
        if value:
            yield first, first + count - 1, value
        first += count


def _ties(record: Record) -> list[object]:
    ties: list[object] = [record.attempt.id] if record.attempt else []
    return [*ties, (record.launch.stamp, record.want.job)] if record.launch and record.launch.peers else ties


@lru_cache(maxsize=512)
def _interned(value: Any) -> Any:
    """The many blocks of one launch or attempt then hold one object, which is far quicker to compare."""
    return value


@lru_cache(maxsize=1_024)  # each round reads again what it has mostly seen before
def _decode(nodeset: str, data: str) -> Mapping[Node, Record]:
    block = _Block.model_validate_json(data)
    wants = dict(spread(nodeset, block.want))
    shared = ([(*run[:2], _interned(run[2])) for run in runs] for runs in (block.launch, block.attempt))
    others: tuple[Any, ...] = (*shared, block.machine, block.fence, block.doubt)
    columns = (map(dict(spread(nodeset, runs)).get, wants) for runs in others)
    return dict(zip(wants, map(_new_record, zip(wants.values(), *columns, strict=True)), strict=True))
