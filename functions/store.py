"""Records in Firestore, as ranges in blocks of 128 nodes, and the document that all launches share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from functions.documents import VERSION, Document, Documents, Write
from functions.errors import Cause, CloudError
from functions.records import Attempt, Fence, Launch, MachineRef, Record, Shortage
from shared import logs
from shared.nodes import Node, runs_by_nodeset, spread
from shared.stamps import Want

BLOCK = 128
_BLOCKS = "blocks"
_IN_FLIGHT = "cluster/in-flight"
_BLOCKS_PER_COMMIT = 50  # well inside Firestore's 10 MiB
_SHORTAGES = TypeAdapter(dict[str, Shortage])


class _Block(BaseModel):
    """Each list holds (first, last, value) for the field of Record that has its name."""

    want: list[tuple[int, int, Want]] = []
    launch: list[tuple[int, int, Launch]] = []
    attempt: list[tuple[int, int, Attempt]] = []
    machine: list[tuple[int, int, MachineRef]] = []
    fence: list[tuple[int, int, Fence]] = []


def _path(node: Node) -> str:
    return f"{_BLOCKS}/{node.nodeset}.{node.number // BLOCK}"


class Snapshot:
    """What was read. Saving succeeds only if none of the documents that it changes has changed since."""

    def __init__(self, documents: Documents, nodes: Collection[Node] | None) -> None:
        """Reads the nodes' blocks, or all if None, and those of every node that is tied to them."""
        self._documents = documents
        self._revisions: dict[str, object] = {}
        self._unreadable: set[str] = set()
        self.records: dict[Node, Record] = {}
        if nodes is None:
            # In this order, an attempt that is counted but in no block has either ended or lost its block.
            self._take_in_flight(documents.read([_IN_FLIGHT]).get(_IN_FLIGHT))
            self._take(documents.read_all(_BLOCKS))
            return
        wanted = {_path(node) for node in nodes}
        while True:
            found = documents.read([_IN_FLIGHT, *sorted(wanted)])
            self._take_in_flight(found.pop(_IN_FLIGHT, None))
            self._take(found)
            # One read is consistent in itself, so a wider one replaces it and is not added to it.
            if (spanned := self._spanned(self.tied(nodes))) <= wanted:
                return
            wanted |= spanned

    def tied(self, nodes: Iterable[Node]) -> set[Node]:
        """With every node that shares an attempt or a launching job with one of them: they are planned as one."""
        tied = set(nodes)
        while ties := {tie for node in tied & self.records.keys() for tie in _ties(self.records[node])}:
            more = {
                node for node, record in self.records.items() if not ties.isdisjoint(_ties(record))
            } - tied
            if not more:
                break
            tied |= more
        return tied

    def _spanned(self, nodes: Iterable[Node]) -> set[str]:
        spans: set[tuple[str, int, int]] = set()
        for node in nodes:
            _, launch, attempt, *_ = self.records.get(node, Record())
            spans.update(launch.peers if launch else (), [(node.nodeset, *attempt.span)] if attempt else ())
        return {
            _path(Node(nodeset, block * BLOCK))
            for nodeset, first, last in spans
            for block in range(first // BLOCK, last // BLOCK + 1)
        }

    def _take_in_flight(self, document: Document | None) -> None:
        if document and document.fields.get("version") != VERSION:
            raise CloudError(Cause.INVALID, f"{_IN_FLIGHT} was written by a later release")
        self.in_flight: Mapping[str, int] = document.fields["attempts"] if document else {}
        self.shortages = _SHORTAGES.validate_json(document.fields.get("shortages", "{}")) if document else {}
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

    @property
    def whole(self) -> bool:
        return not self._unreadable

    def readable(self, nodes: Iterable[Node]) -> set[Node]:
        return set(nodes) if self.whole else {node for node in nodes if _path(node) not in self._unreadable}

    def save(
        self, changed: Mapping[Node, Record], in_flight: Mapping[str, int], shortages: dict[str, Shortage]
    ) -> None:
        """Raises Conflict. Attempts and their count change in one commit, which is the last."""
        blocks: dict[str, dict[Node, Record]] = defaultdict(dict)
        paths = {_path(node) for node in changed}
        for node, record in {**self.records, **changed}.items() if paths else ():
            if _path(node) in paths:
                blocks[_path(node)][node] = record
        with_attempts = {
            _path(n) for n, r in changed.items() if r.attempt != self.records.get(n, Record()).attempt
        }
        rest = [self._write(path, blocks[path]) for path in sorted(paths - with_attempts)]
        last = [self._write(path, blocks[path]) for path in sorted(with_attempts)]
        if (in_flight, shortages) != (self.in_flight, self.shortages):
            text = _SHORTAGES.dump_json(shortages).decode()
            fields = {"version": VERSION, "attempts": dict(in_flight), "shortages": text}
            last.append(Write(_IN_FLIGHT, fields, self._in_flight_revision))
        while len(rest) > _BLOCKS_PER_COMMIT:
            self._documents.commit(rest[:_BLOCKS_PER_COMMIT])
            del rest[:_BLOCKS_PER_COMMIT]
        if rest or last:
            self._documents.commit(rest + last)

    def _write(self, path: str, records: Mapping[Node, Record]) -> Write:
        nodeset = next(iter(records)).nodeset
        lists: dict[str, Any] = {}
        for position, field in enumerate(Record._fields):
            values = ((node, record[position]) for node, record in records.items() if record[position])
            lists[field] = runs_by_nodeset(values).get(nodeset, [])
        data = _Block.model_construct(None, **lists).model_dump_json(exclude_defaults=True)
        return Write(path, {"version": VERSION, "nodeset": nodeset, "data": data}, self._revisions.get(path))


def _ties(record: Record) -> list[object]:
    ties: list[object] = [record.attempt.id] if record.attempt else []
    return [*ties, (record.launch.stamp, record.want.job)] if record.launch and record.launch.peers else ties


def _decode(nodeset: str, data: str) -> dict[Node, Record]:
    block = _Block.model_validate_json(data)
    launches, attempts = dict(spread(nodeset, block.launch)), dict(spread(nodeset, block.attempt))
    machines, fences = dict(spread(nodeset, block.machine)), dict(spread(nodeset, block.fence))
    return {
        node: Record(want, launches.get(node), attempts.get(node), machines.get(node), fences.get(node))
        for node, want in spread(nodeset, block.want)
    }
