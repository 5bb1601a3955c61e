"""The ledger: each node's entry, rebuilt from the journal's lines and changed by adding one."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from shared import logs, nodes
from shared.config.model import Cluster
from shared.hostlist import HostlistError
from shared.nodes import Node
from shared.speed import replace
from shared.stamps import next_stamp
from tidegate.controller import journal
from tidegate.controller.entries import Entry, Health
from tidegate.controller.history import Happening
from tidegate.controller.journal import Journal

_SLACK = 256 * 1024  # bytes of lines to let pile up before the file is rewritten

_BLANK = Entry()
_Runs = dict[str, list[tuple[int, int, Entry | None]]]
_RUNS = TypeAdapter(_Runs)
_HEALTH = TypeAdapter(dict[str, Health])


class LedgerError(Exception):
    pass


class _Line(BaseModel):
    """From a hook, or from the agent."""

    counter: int
    hook: Literal["resume", "suspend", "resume_fail"] | None = None
    nodes: str = ""
    jobs: list[tuple[int, str]] = []
    entries: _Runs = {}
    health: dict[str, Health] = {}


class State:
    def __init__(self) -> None:
        self.counter = 0
        self.entries: dict[Node, Entry] = {}
        self.health: dict[str, Health] = {}
        # When this process began to follow the file. Anything older may have come from a backup.
        self.known_since: float | None = None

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
    def __init__(self, state_dir: Path, on_hook: Callable[[Happening], None] = lambda _: None) -> None:
        self.journal = Journal(state_dir)
        self._on_hook = on_hook
        self._forget()

    def _forget(self) -> None:
        self._state = State()
        self._content = b""
        self._compact_size = 0

    def peek(self, cluster: Cluster) -> State:
        """For a reader in a process of its own: it needs no lock, and no right to write."""
        self._catch_up(cluster)
        return self._state

    @contextmanager
    def open(self, cluster: Cluster) -> Iterator[State]:
        """Changes to the state are durable when the block ends. Keep nothing of it but its frozen entries."""
        with self.journal.locked():
            try:
                self._catch_up(cluster)
                state = self._state
                counter, entries, health = state.counter, dict(state.entries), dict(state.health)
                yield state
                if (counter, entries, health) != (state.counter, state.entries, state.health):
                    self._save(entries)
            except BaseException:
                self._forget()
                raise

    def _catch_up(self, cluster: Cluster) -> None:
        content = self.journal.read()
        if not content.startswith(self._content):  # lost, restored, or rewritten by another process
            self._forget()
        for text in content[len(self._content) :].splitlines():
            try:
                fields = json.loads(text)
                if fields["version"] != journal.VERSION:
                    raise LedgerError(f"{self.journal.path} was written by a later release of Tidegate")
                self._apply(cluster, _Line.model_validate(fields))
            except (ValueError, KeyError, TypeError, ValidationError, HostlistError) as error:
                # No worse than a ledger restored from a backup, which Slurm and the cloud put right.
                logs.error("a damaged line of the ledger was skipped", error=str(error)[:300])
        self._content = content

    def _apply(self, cluster: Cluster, line: _Line) -> None:
        state = self._state
        state.counter = max(state.counter, line.counter)
        state.health |= line.health
        for nodeset, runs in line.entries.items():
            for node, entry in nodes.spread(nodeset, runs):
                if entry:
                    state.entries[node] = entry
                else:
                    state.entries.pop(node, None)
        if line.hook:
            at, stamp = line.counter / 1e6, line.counter
            self._on_hook(
                Happening.model_construct(
                    kind=line.hook, at=at, nodes=line.nodes, stamp=stamp, jobs=line.jobs
                )
            )
        if line.hook == "resume":
            self._resume(cluster, line)
        elif line.hook:
            for lead in _leads(cluster, line.nodes):
                state.entries[lead] = replace(state.entry(cluster, lead), noted=line.hook)

    def _resume(self, cluster: Cluster, line: _Line) -> None:
        state, jobs = self._state, dict[Node, tuple[int, ...]]()
        resumed = _leads(cluster, line.nodes)
        theirs = (
            (job, resumed if hosts == line.nodes else _leads(cluster, hosts)) for job, hosts in line.jobs
        )
        for job, leads in sorted(theirs, key=lambda pair: -len(pair[1])):
            shared = {lead: (*jobs[lead], job) for lead in leads if lead in jobs}
            jobs |= dict.fromkeys(leads, (job,)) | shared
        # Neighbours are mostly alike, and then share one entry.
        last: tuple[object, ...] = ()
        for lead in resumed:
            old = state.entries.get(lead)
            if (key := (old, lead.nodeset, jobs.get(lead, ()))) != last:
                last, hosts = key, cluster.nodesets[lead.nodeset].hosts
                entry = old if old and old.up else replace(old or _BLANK, hosts=hosts)
                entry = entry.stamped_up(line.counter, key[2])
            state.entries[lead] = entry

    def _save(self, before: Mapping[Node, Entry]) -> None:
        entries = self._state.entries
        if len(self._content) > 2 * self._compact_size + _SLACK:
            self._content = self._line(entries)
            self._compact_size = len(self._content)
            self.journal.replace(self._content)
            return
        changes = {
            n: entries.get(n) for n in entries.keys() | before.keys() if entries.get(n) is not before.get(n)
        }
        line = self._line(changes)
        self.journal.append(self._content, line)
        self._content += line

    def _line(self, entries: Mapping[Node, Entry | None]) -> bytes:
        return journal.line(
            self._state.counter,
            entries=_RUNS.dump_python(nodes.runs_by_nodeset(entries.items()), exclude_defaults=True),
            health=_HEALTH.dump_python(self._state.health, exclude_defaults=True),
        )


def _leads(cluster: Cluster, hostlist: str) -> Collection[Node]:
    leads: dict[Node, None] = {}
    for name, first, last in nodes.runs_in(cluster.name, hostlist):
        if nodeset := cluster.nodesets.get(name):
            some = nodes.span(name, first, min(last, nodeset.size - 1))
            leads |= dict.fromkeys(some if nodeset.hosts == 1 else map(cluster.lead, some))
    return leads
