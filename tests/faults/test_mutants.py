"""The fault tests can fail: each well-known mistake is put into the product, and must be caught."""

from dataclasses import replace

import pytest

from functions.planning import attempts, fences, launches, lives
from functions.records import Fence
from functions.vms import Vms
from shared.stamps import Want
from tests.faults import test_limits
from tests.simulation.histories import play
from tests.simulation.promises import Broken
from tests.simulation.sweeps import STORIES, sweep
from tidegate.controller.ledger import Ledger


def _histories():
    for seed in range(240):
        play(seed)


def test_deleting_by_name_is_caught(monkeypatch):
    monkeypatch.setattr(
        Vms, "_to_delete", lambda self, machine: self._in(machine.zone) | {"instance": machine.name}
    )
    with pytest.raises(Broken, match="a busy node was deleted"):
        sweep(STORIES["suspend of VMs"], "freeze")


def test_ignoring_stamps_is_caught(monkeypatch):
    monkeypatch.setattr(Want, "merge", lambda stored, arrived: arrived)
    monkeypatch.setattr(lives, "released", lambda machine, record: record.want.down)
    with pytest.raises(Broken, match="a busy node was deleted"):
        sweep(STORIES["suspend of VMs"], "freeze")
    with pytest.raises(Broken):
        _histories()


def test_trusting_a_suspend_hook_without_a_reading_is_caught(monkeypatch):
    apply = Ledger._apply

    def trusting(self, cluster, line):
        apply(self, cluster, line)
        for node, entry in self._state.entries.items():
            if line.hook == "suspend" and entry.noted and entry.hosts == 1:
                self._state.entries[node] = replace(entry.stamped_down(line.counter, 0), noted="")

    monkeypatch.setattr(Ledger, "_apply", trusting)
    with pytest.raises(Broken, match="a busy node was deleted"):
        _histories()


def test_giving_up_an_attempt_is_caught(monkeypatch):
    advance = attempts.advance

    def giving_up(plan, facts):
        for node, record in plan.records.items():
            if record.attempt and record.attempt.generation < record.want.floor:
                plan.in_flight.pop(record.attempt.id, None)
                plan.records[node] = record._replace(attempt=None)
        advance(plan, facts)

    monkeypatch.setattr(attempts, "advance", giving_up)
    with pytest.raises(Broken, match="came after `gone`"):
        sweep(STORIES["resume of VMs, with a stockout"], "freeze")


def test_stopping_a_preserved_tpu_without_a_hold_is_caught(monkeypatch):
    def no_hold(plan, facts):
        for send in plan.sends:
            plan.records[send.nodes[0]] = plan.records[send.nodes[0]]._replace(fence=Fence())

    monkeypatch.setattr(fences, "hold", no_hold)
    with pytest.raises(Broken, match="a busy node was deleted"):
        sweep(STORIES["stop of a preserved TPU"], "freeze")


def test_counting_limits_without_the_shared_document_is_caught(monkeypatch, make_world):
    begin = launches.begin

    def unrecorded(ready, plan, facts):
        begin(ready, plan, facts)
        plan.in_flight.clear()

    monkeypatch.setattr(launches, "begin", unrecorded)
    with pytest.raises(Broken, match="over the limits"):
        test_limits.resume_both_at_once(make_world(test_limits.two_gpu_nodesets("{gpus: 8}")))
