"""Each rule for launching at Google's pace is taken out of the product in turn, and some test must fail."""

from dataclasses import replace
from functools import partial

import pytest

from functions.model.records import Attempt
from functions.planning import attempts, feedback, launches, lifecycle, requests, sharing, shortages
from functions.run import quiet, watch
from functions.store import snapshot
from tests.faults import test_pace as pace
from tests.faults import test_quiet
from tests.faults.test_pace import site  # noqa: F401

_learn = shortages.learn


def _attempts_with(**changes):
    return [(requests, "Attempt", lambda **fields: replace(Attempt(**fields), **changes))]


_ROOM_FOR_HALF = partial(
    pace.test_with_room_for_some_the_oldest_run_and_the_others_are_told, room=203, counted=True, creates=3
)
_THROTTLED = pace.test_a_create_that_is_only_throttled_ends_once_its_first_send_can_no_longer_land
MUTANTS = {
    "a request's stamp is below a node's floor": (
        [(sharing, "_spares", lambda *_: True)],
        pace.test_a_node_whose_last_down_is_later_than_anothers_stamp_does_not_share_its_request,
    ),
    "a machine with another's stamp is given to Slurm early": (
        [
            (each, "is_kept_early", lambda attempt, _: attempt.min_count == 1)
            for each in (lifecycle, feedback)
        ],
        pace.test_a_machine_with_anothers_stamp_is_not_given_to_slurm_before_its_record_protects_it,
    ),
    "a shared request takes what there is": (
        _attempts_with(min_count=1),
        pace.test_jobs_that_the_first_zone_has_no_room_for_go_whole_to_the_next,
    ),
    "a group's refusal stands for its jobs": (_attempts_with(shared=False), _ROOM_FOR_HALF),
    "the newest job goes first": (
        [(launches._Launcher, "_age", lambda self, node: -self._plan.records[node].want.job)],
        _ROOM_FOR_HALF,
    ),
    "a refusal beside a rollback is believed": (
        [(shortages, "learn", lambda *given: _learn(*given) and False)],
        pace.test_a_small_job_is_not_refused_for_machines_that_a_larger_request_held_and_gave_back,
    ),
    "a new run does not queue behind older launches": (
        [(watch.Watch, "must_queue", False)],
        pace.test_a_later_job_does_not_take_the_room_that_an_earlier_one_waits_for,
    ),
    "a lease outlasts its holder": (
        [(watch.Watch, "_is_anothers", property(lambda self: self._lease.holder not in ("", self._name)))],
        partial(pace.test_launches_go_on_when_the_run_that_waits_for_them_dies, redeliver=False),
    ),
    "nothing goes singly": (
        [(requests, "_SMALL", 0)],
        pace.test_jobs_with_groups_of_their_own_overflow_into_single_creates,
    ),
    "a single create does not wait for its job's others": (
        [(launches.jobs, "keep_together", lambda plan: None)],
        pace.test_a_job_stays_whole_though_the_agent_restarts_while_it_is_made_singly,
    ),
    "any unanswered create counts as unsent": (
        [(attempts, "_is_unsent", lambda _, reply: reply)],
        _THROTTLED,
    ),
    "a throttled create ends while a function could still send it": (
        [(attempts, "FUNCTION_LIFE", 0)],
        _THROTTLED,
    ),
}


@pytest.mark.parametrize("mistake", MUTANTS)
def test_a_mistake_is_caught(monkeypatch, site, mistake):  # noqa: F811
    patches, test = MUTANTS[mistake]
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError):
        test(site)


def test_a_quiet_mark_that_a_changed_record_does_not_clear_is_caught(monkeypatch, make_world):
    note = snapshot.note
    monkeypatch.setattr(snapshot, "note", lambda path, fields: note("cluster/elsewhere", fields))
    with pytest.raises(AssertionError):
        test_quiet.test_a_queued_request_that_the_ledger_knows_nothing_of_is_withdrawn(make_world)


def test_a_quiet_run_that_overlooks_the_machines_is_caught(monkeypatch, world):
    monkeypatch.setattr(quiet, "_digest_of_cloud", lambda *_: "the same")
    with pytest.raises(AssertionError):
        test_quiet.test_a_loss_with_no_audit_entry_is_found_by_the_next_sync(world)
