"""The ledger: each node's entry, rebuilt from the journal's lines and changed by adding one."""

import copy
import json
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from shared import logs, nodes
from shared.config.model import Cluster
from shared.messages import MAX_WANTS, NodesetName, Number, Word
from shared.nodes import Node
from shared.speed import replace
from shared.stamps import MAX_BELIEVED, next_stamp
from tidegate.controller.disk import generated
from tidegate.controller.history.events import HistoryEvent
from tidegate.controller.ledger import journal
from tidegate.controller.ledger.entries import Entry, Health
from tidegate.controller.ledger.journal import Journal

_SLACK = 256 * 1024  # bytes of lines to let pile up before the file is rewritten
_MOST_HOSTS = 4_096

_BLANK = Entry()
_Runs = dict[NodesetName, list[tuple[Number, Number, Entry | None]]]
_RUNS = TypeAdapter(_Runs)
_HEALTH = TypeAdapter(dict[str, Health])


class LedgerError(Exception):
    pass


class _Line(BaseModel):
    """From a hook, or from the agent."""

    model_config = ConfigDict(allow_inf_nan=False)
    version: Literal[1]
    counter: Annotated[int, Field(ge=0, lt=MAX_BELIEVED)]
    hook: Literal["resume", "suspend", "resume_fail"] | None = None
    nodes: str = ""
    jobs: list[tuple[Word, str]] = []
    whole: bool = False  # the jobs have no other nodes
    entries: _Runs = {}
    health: dict[str, Health] = {}

    @model_validator(mode="after")
    def _could_be_ours(self) -> Self:
        """Or else every event that held one of its wants would be refused, and the sound wants with it."""
        runs = [run for runs in self.entries.values() for run in runs]
        if sum(abs(last - first) + 1 for first, last, _ in runs) > MAX_WANTS:
            raise ValueError(f"more than {MAX_WANTS:,} nodes")
        for entry in (entry for _, _, entry in runs if entry):
            if not 0 <= entry.floor <= entry.stamp <= self.counter or not 0 < entry.hosts <= _MOST_HOSTS:
                raise ValueError("an entry's stamps or hosts are out of range")
            if not all(0 <= job < 2**32 for job in entry.jobs):
                raise ValueError("no job has such an id")
        return self


class Entries(dict[Node, Entry]):
    """Only `[node] =` and `del` are saved. They are noted, so that a small change to a large ledger costs little."""

    def __init__(self) -> None:
        self.before: dict[Node, Entry | None] = {}

    def __setitem__(self, node: Node, entry: Entry) -> None:
        self.before.setdefault(node, self.get(node))
        dict.__setitem__(self, node, entry)

    def __delitem__(self, node: Node) -> None:
        self.before.setdefault(node, self.pop(node))

    def take_changes(self) -> dict[Node, Entry | None]:
        before, self.before = self.before, {}
        return {
            node: new for node, old in before.items() if (new := self.get(node)) is not old and new != old
        }


class LedgerState:
    def __init__(self) -> None:
        self.counter = 0
        self.entries = Entries()
        self.touched: set[Node] = set()  # it only grows, until the one who publishes takes it
        self.whole: deque[int] = deque(maxlen=1_000)  # the stamps of resumes whose jobs have no other nodes
        self.health: dict[str, Health] = {}
        # When this process began to follow the file. Anything older may have come from a backup.
        self.known_since: float | None = None
        self._first_stamp = 0

    def detached(self) -> Self:
        """A copy to read once the ledger is closed."""
        other = copy.copy(self)
        other.entries, other.health = Entries(), dict(self.health)
        other.entries.update(self.entries)
        return other

    def follow(self, now: float) -> None:
        if self.known_since is None:
            self._first_stamp = next_stamp(self.counter, now)
        self.known_since = min(self.known_since or now, now)

    def is_unconfirmed(self, entry: Entry) -> bool:
        """Its failure may be an earlier resume's, as neither its stamp nor the event that was answered is new."""
        if entry.state != "failed":
            return False
        return self.known_since is None or (
            entry.stamp < self._first_stamp and entry.as_of < self.known_since
        )

    def new_stamp(self, now: float) -> int:
        self.counter = next_stamp(self.counter, now)
        return self.counter

    def entry(self, cluster: Cluster, lead: Node) -> Entry:
        """A blank one if the node has none."""
        if entry := self.entries.get(lead):
            return entry
        nodeset = cluster.nodeset_of(lead)
        sliced = nodeset and nodeset.hosts > 1 and cluster.lead(lead) == lead
        return Entry(hosts=nodeset.hosts) if nodeset and sliced else _BLANK


class Ledger:
    def __init__(self, state_dir: Path, on_hook: Callable[[HistoryEvent], None] = lambda _: None) -> None:
        self.journal = Journal(state_dir)
        self._on_hook = on_hook
        self._forget()

    def _forget(self) -> None:
        self._state = LedgerState()
        self._size, self._tail = 0, b""  # of what has been read
        self._compact_size = 0

    def is_behind(self) -> bool:
        """Whether a hook has written since the ledger was last open."""
        return bool(self.journal.read(self._size))

    def peek(self, cluster: Cluster) -> LedgerState:
        """For a reader in a process of its own: it needs no lock, and no right to write."""
        self._catch_up(cluster)
        return self._state

    @contextmanager
    def open(self, cluster: Cluster) -> Iterator[LedgerState]:
        """Changes to the state are durable when the block ends. Keep nothing of it but its frozen entries."""
        with self.journal.locked():
            try:
                self._catch_up(cluster)
                state = self._state
                counter, health = state.counter, dict(state.health)
                yield state
                changes = state.entries.take_changes()
                if changes or (counter, health) != (state.counter, state.health):
                    state.touched.update(changes)
                    self._save(changes)
            except BaseException:
                self._forget()
                raise

    def _catch_up(self, cluster: Cluster) -> None:
        content = self.journal.read(self._size - len(self._tail))
        if not content.startswith(self._tail):  # lost, restored, or rewritten by another process
            self._forget()
            content = self.journal.read()
        new = content[len(self._tail) :]
        for text in new.splitlines():
            try:
                fields = json.loads(text)
                if (
                    isinstance(fields["version"], int)
                    and fields["version"] > journal.VERSION
                    and "counter" in fields
                ):
                    raise LedgerError(f"{self.journal.path} was written by a later release of Tidegate")
                self._apply(cluster, _Line.model_validate(fields))
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                # No worse than a ledger restored from a backup, which Slurm and the cloud put right.
                logs.error("a damaged line of the ledger was skipped", error=str(error)[:300])
        self._grow(new)

    def _grow(self, lines: bytes) -> None:
        self._size += len(lines)
        self._tail = (self._tail + lines[-journal.TAIL :])[-journal.TAIL :]

    def _put(self, entries: Mapping[Node, Entry]) -> None:
        """Those that the file has already."""
        self._state.entries.update(entries)
        self._state.touched.update(entries)

    def _apply(self, cluster: Cluster, line: _Line) -> None:
        state = self._state
        state.counter = max(state.counter, line.counter)
        state.health |= line.health
        for nodeset, runs in line.entries.items():
            found = dict(nodes.spread(nodeset, runs))
            self._put({node: entry for node, entry in found.items() if entry})
            for node in (node for node, entry in found.items() if not entry):
                state.entries.pop(node, None)
        if line.hook:
            at, stamp = line.counter / 1e6, line.counter
            self._on_hook(
                HistoryEvent.model_construct(
                    kind=line.hook, at=at, nodes=line.nodes, stamp=stamp, jobs=line.jobs
                )
            )
        if line.hook == "resume":
            self._resume(cluster, line)
        elif line.hook:
            leads = _leads(cluster, line.nodes)
            state.entries.update({n: replace(state.entry(cluster, n), noted=line.hook) for n in leads})

    def _resume(self, cluster: Cluster, line: _Line) -> None:
        state, jobs = self._state, dict[Node, tuple[int, ...]]()
        resumed = _leads(cluster, line.nodes)
        theirs = [
            (job, resumed if hosts == line.nodes else _leads(cluster, hosts)) for job, hosts in line.jobs
        ]
        for job, leads in sorted(theirs, key=lambda pair: -len(pair[1])):
            if not jobs:
                jobs = dict.fromkeys(leads, (job,))
                continue
            for lead in leads:
                jobs[lead] = (*jobs.get(lead, ()), job)
        # Neighbours are mostly alike, and then share one entry.
        last, found = tuple[object, ...](), {}
        for lead in resumed:
            old = state.entries.get(lead)
            if (key := (old, lead.nodeset, jobs.get(lead, ()))) != last:
                last, hosts = key, cluster.nodesets[lead.nodeset].hosts
                entry = old or _BLANK
                entry = entry if entry.up or entry.hosts == hosts else replace(entry, hosts=hosts)
                entry = entry.stamped_up(line.counter, key[2])
            found[lead] = entry
        self._put(found)
        if line.whole:
            state.whole.append(line.counter)

    def _save(self, changes: Mapping[Node, Entry | None]) -> None:
        if self._size > 2 * self._compact_size + _SLACK:
            lines = self._line(self._state.entries)
            generated.write(self.journal.path, lines, self.journal.path.stat().st_mode & 0o777)
            self._size, self._tail, self._compact_size = 0, b"", len(lines)
        else:
            self.journal.append(self._size, lines := self._line(changes))
        self._grow(lines)

    def _line(self, entries: Mapping[Node, Entry | None]) -> bytes:
        state = self._state
        runs = _RUNS.dump_json(nodes.runs_by_nodeset(entries.items()), exclude_defaults=True)
        rest = journal.line(state.counter, health=_HEALTH.dump_python(state.health, exclude_defaults=True))
        return journal.ending(rest.removesuffix(b"}\n") + b',"entries":' + runs + b"}\n", state.counter)


def _leads(cluster: Cluster, hostlist: str) -> Collection[Node]:
    if "[" not in hostlist and (node := nodes.parse(cluster.name, hostlist)):
        return [cluster.lead(node)] if cluster.nodeset_of(node) else []
    leads: dict[Node, None] = {}
    for name, first, last in nodes.runs_in(cluster.name, hostlist):
        if nodeset := cluster.nodesets.get(name):
            some = nodes.span(name, first, min(last, nodeset.size - 1))
            leads |= dict.fromkeys(some if nodeset.hosts == 1 else map(cluster.lead, some))
    return leads
