"""Each shortcut gives what the plain way gives, on generated values or on all that the random histories come to."""

import dataclasses
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from functions.model.records import Launch
from functions.planning import facts as planning_facts
from functions.planning import lifecycle
from functions.run import converge
from functions.run.quiet import Quiet
from functions.run.survey import Survey
from functions.store.snapshot import QUIET, Snapshot, _ties
from shared import hostlist, nodes, speed
from shared.nodes import Node
from shared.stamps import Want
from tests.simulation.histories import play
from tests.simulation.waivers import generation
from tests.simulation.world import Weather, World
from tests.unit.controller.test_ledger import CLUSTER
from tidegate.controller.ledger import journal
from tidegate.controller.ledger.entries import Entry
from tidegate.controller.ledger.ledger import Ledger
from tidegate.controller.reconcile import reconciler
from tidegate.controller.reconcile.skip_cache import SkipCache

SEEDS = range(0, 85, 17)  # a long history of each small cluster
small = st.integers(0, 3)
wants = st.builds(Want, small, small, small, st.booleans(), small, small)
spans = st.sampled_from(["0", "3", "03", "0-2", "2-2", "8-11", "08-11"])
items = st.tuples(
    st.sampled_from(["lab-cpu-", "lab-cpu-1", "lab-a-1-", "lab-[1-2]-", "lab-", "other-cpu-", "lab-Cpu-"]),
    st.sampled_from(["0", "7", "07"]) | st.lists(spans, min_size=1).map(lambda some: f"[{','.join(some)}]"),
).map("".join)


@given(wants, wants)
def test_merging_wants(one, other):
    newest = max(one, other, key=lambda want: (want.stamp, *want[2:]))
    assert one.merge(other) == newest._replace(floor=max(one.floor, other.floor))


@given(st.lists(items, min_size=1).map(",".join))
def test_reading_a_hostlist_as_ranges(expression):
    slow = [node for name in hostlist.expand(expression) if (node := nodes.parse("lab", name))]
    assert list(dict.fromkeys(nodes.expand("lab", expression))) == list(dict.fromkeys(slow))


@given(st.builds(Entry) | st.builds(Launch), small)
def test_replacing_a_field(value, stamp):
    before = dataclasses.astuple(value)
    assert speed.replace(value, stamp=stamp) == dataclasses.replace(value, stamp=stamp)
    assert dataclasses.astuple(value) == before


some_nodes = st.sets(st.builds(Node, st.sampled_from(["cpu", "tpu"]), st.integers(0, 7)), min_size=1)


@given(st.lists(st.tuples(some_nodes, st.lists(some_nodes, max_size=3)), min_size=1, max_size=4))
def test_sharing_entries_in_a_resume_and_reading_only_the_ledgers_new_lines(resumes):
    expected, lines = {}, b""
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(Path(folder))
        for stamp, (resumed, jobs) in enumerate(resumes, 1):
            named = [(job, nodes.fold("lab", some)) for job, some in enumerate(jobs)]
            lines += journal.line(stamp, hook="resume", nodes=nodes.fold("lab", resumed), jobs=named)
            ledger.journal.path.write_bytes(lines)
            leads = [set(map(CLUSTER.lead, some)) for some in jobs]
            for lead in set(map(CLUSTER.lead, resumed)):
                own = sorted(
                    (j for j, some in enumerate(leads) if lead in some), key=lambda j: -len(leads[j])
                )
                old = expected.get(lead, Entry(hosts=CLUSTER.nodesets[lead.nodeset].hosts))
                expected[lead] = old.stamped_up(stamp, tuple(own))
            assert ledger.peek(CLUSTER).entries == expected
        assert Ledger(Path(folder)).peek(CLUSTER).entries == expected


def _play(seen, seeds=SEEDS):
    for seed in seeds:
        play(seed)
    assert not seen["differs"]
    assert seen["shortcut"] > 10


def test_planning_like_nodes_once_and_passing_over_those_that_run(monkeypatch):
    advance_all, seen = lifecycle.advance_all, Counter()

    def both(plan, facts):
        slow = dataclasses.replace(
            plan,
            records=dict(plan.records),
            waiting=set(plan.waiting),
            watching=set(plan.watching),
            deletes=list(plan.deletes),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lifecycle, "_runs_as_it_should", lambda *_: False)
            expected = {node: lifecycle.advance(node, slow, facts) for node in plan.records}
        found = advance_all(plan, facts)
        seen["differs"] += found != expected or plan != slow
        seen["shortcut"] += len(set(map(id, found.values()))) < len(found)
        for node, record in plan.records.items():
            seen["differs"] += facts.gap(node, record) != dataclasses.replace(facts).gap(node, record)
        kinds = {k for n, r in plan.records.items() for k in planning_facts.all_kinds(facts.cluster, {n: r})}
        seen["differs"] += planning_facts.all_kinds(facts.cluster, plan.records) != kinds
        return found

    monkeypatch.setattr(lifecycle, "advance_all", both)
    _play(seen)


def test_finding_tied_nodes(monkeypatch):
    tied, seen = Snapshot.tied, Counter()

    def both(self, some):
        slow, count = set(some), -1
        while count != (count := len(slow)):
            ties = {tie for node in slow & self.records.keys() for tie in _ties(self.records[node])}
            slow |= {node for node, record in self.records.items() if ties & set(_ties(record))}
        seen["differs"] += tied(self, some) != slow
        seen["shortcut"] += self._bound.keys() <= set(some)
        return slow

    monkeypatch.setattr(Snapshot, "tied", both)
    _play(seen)


def test_the_nodes_that_the_agent_skips_would_have_come_to_nothing(monkeypatch):
    among, notable, judge = SkipCache.among, reconciler._notable, reconciler.Reconciler._judge
    seen, skipped = Counter(), set()

    def every_node(cluster, state, snapshot, *rest):
        leads = {cluster.lead(node) for node in snapshot if cluster.nodeset_of(node)}
        skipped.clear()
        skipped.update(leads - notable(cluster, state, snapshot, *rest) - state.entries.keys())
        return leads

    def checked(self, cluster, state, lead, entry, *rest):
        decision = judge(self, cluster, state, lead, entry, *rest)
        if lead in skipped:
            seen["shortcut"] += bool(entry.stamp)
            seen["differs"] += bool(decision.findings or decision.updates or decision.entry != entry)
        return decision

    monkeypatch.setattr(reconciler, "_notable", every_node)
    monkeypatch.setattr(SkipCache, "among", lambda *args: skipped.update(among(*args)) or set())
    monkeypatch.setattr(reconciler.Reconciler, "_judge", checked)
    _play(seen)


def _watch_worlds(monkeypatch):
    worlds = []
    monkeypatch.setattr(World, "__enter__", lambda self: worlds.append(self) or self)
    return worlds


def test_a_run_that_skips_the_records_would_have_found_nothing_to_do(monkeypatch):
    machines, worlds, seen = Quiet.machines, _watch_worlds(monkeypatch), Counter()

    def both(self):
        if (listed := machines(self)) is not None:
            world, seen["shortcut"] = worlds[-1], seen["shortcut"] + 1
            with pytest.MonkeyPatch.context() as patch:  # at this very moment, and with no faults
                patch.setattr(world, "outside", lambda _caller, _count, _what, effect, *args: effect(*args))
                patch.setattr(world, "weather", Weather())
                plan, _ = converge.preview(world.functions.services("sync"), self._task)
            if world.documents.read([QUIET]).get(QUIET) == self._mark:
                seen["differs"] += bool(plan.sends or plan.deletes or plan.withdrawals or plan.waiting)
        return listed

    monkeypatch.setattr(Quiet, "machines", both)
    _play(seen, range(1, 12))


def test_reading_machines_by_name_finds_all_that_were_made_for_those_nodes(monkeypatch):
    read_by_name, worlds, seen = Survey.read_by_name, _watch_worlds(monkeypatch), Counter()

    def both(self, services, records, pages):
        if did := read_by_name(self, services, records, pages):
            names, found = {node.name("lab") for node in records}, self.machines()
            there = {m.id for m in worlds[-1].machines() if m.name in names and generation(m.labels)}
            seen["shortcut"] += bool(there)
            seen["differs"] += not there <= {each.ref.id for node in records for each in found.get(node, ())}
        return did

    monkeypatch.setattr(Survey, "read_by_name", both)
    _play(seen, range(1, 12))
