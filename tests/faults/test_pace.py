"""Creates that take half a minute, ten at a time: jobs share them, overflow goes singly, and the oldest go first."""

import random
from collections import Counter
from unittest import mock

import pytest

from functions.model.errors import Cause, CloudError
from shared.messages import Event, decode_event, decode_feedback, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tests.simulation.world import Losing
from tidegate.controller import hook
from tidegate.controller.agent import agent
from tidegate.controller.reconcile.stamp_guard import StampGuard
from tidegate.local.scenario import ApiError

CREATE = 30
SITE = """
name: lab
project: my-project
region: us-central1
nodesets:
  cpu: {machine_type: c2-standard-4, zones: [us-central1-a, us-central1-b], dynamic_nodes: 610}
partitions:
  batch: {nodesets: [cpu], suspend_time: 20}
"""


@pytest.fixture
def site(make_world):
    def make(more="", rest=""):
        world = make_world(SITE.replace("dynamic_nodes", f"{more}dynamic_nodes") + rest)
        world.cloud.settings.create_s = CREATE
        world.run(1)
        world.cloud.calls.clear()
        return world

    return make


def submit(world, sizes, every=0.0, seconds=1e6):
    jobs = []
    for size in sizes:
        first = sum(job.count for job in world.slurm.jobs)
        jobs.append(job := world.slurm.submit(f"lab-cpu-[{first}-{first + size - 1}]", seconds=seconds))
        job.submitted_at = world.time.now
        world.run(every)
    return jobs


def until_running(world, jobs, seconds):
    world.until(lambda: all(job.state == "running" for job in jobs), seconds)
    assert not any(job.requeues for job in jobs)


def methods(world):
    return Counter(call["method"] for call in world.cloud.calls)


def said_to_be_up(world):
    answers = [decode_feedback("lab", data) for channel, data in world.published if channel == "feedback"]
    return {each.node.number for answer in answers for each in answer.feedback if each.kind == "up"}


def give_up(world, job):
    names = ",".join(node.name for node in job.nodes)
    world.slurm.end(job, "cancelled")
    world.slurm.update(names, "power_down_force")


def stream(world, jobs):
    chance = random.Random(1)
    return submit(world, [chance.randint(1, 4) for _ in range(jobs)], every=0.4)


def test_one_node_takes_four_calls(site):
    world = site()
    until_running(world, submit(world, [1]), CREATE + 10)
    assert methods(world) == {"aggregatedList": 1, "bulkInsert": 1, "wait": 1, "get": 1}


@pytest.mark.parametrize("wait_s", [0, 7])
def test_a_wait_that_returns_early_is_repeated_but_not_at_once(site, wait_s):
    world = site()
    world.cloud.settings.wait_s = wait_s
    until_running(world, submit(world, [1]), CREATE + 12)
    assert 4 < world.calls("wait") < 80


def test_a_hundred_jobs_share_one_request(site):
    world = site()
    until_running(world, submit(world, [4] * 100), CREATE + 10)
    assert methods(world) == {"aggregatedList": 2, "bulkInsert": 1, "wait": 1}


def test_jobs_with_groups_of_their_own_overflow_into_single_creates(site):
    world = site("placement: job, ")
    jobs = submit(world, [4] * 100)
    until_running(world, jobs, 2 * CREATE + 15)  # a policy takes as long as a create here
    assert (world.calls("bulkInsert"), len(world.machines())) == (10, 400)
    policies = [{node.machine.spec["resourcePolicies"][0] for node in job.nodes} for job in jobs]
    assert {len(each) for each in policies} == {1} and len(set().union(*policies)) == 100


def test_no_job_of_a_stream_waits_for_another_and_no_run_holds_its_push(site):
    world, reads, runs = site(), [], []

    def count(caller, number, what):
        reads.append(what == "read")
        runs.append(world.runs["resume"])

    world.weather.before_call = count
    jobs = stream(world, 100)
    until_running(world, jobs, CREATE + 10)
    assert max(node.machine.created - job.submitted_at for job in jobs for node in job.nodes) < 2
    assert len(world.cloud.calls) < 10 * len(jobs) and sum(reads) < 10 * len(jobs) and max(runs) <= 3


@pytest.mark.parametrize(
    "limits",
    [
        {"insert_limit": 0},
        {"insert_limit": 10},
        {"writes_a_minute": 40},
        {"reads_a_minute": 40},
        {"bulk_limit": 3},
        {"insert_limit": 10, "writes_a_minute": 40, "reads_a_minute": 40},
    ],
    ids=str,
)
def test_nothing_fails_under_the_limits_whose_figures_google_does_not_give(site, limits):
    world = site()
    world.cloud.settings = world.cloud.settings.model_copy(update=limits)
    jobs = stream(world, 50)
    until_running(world, jobs, 300)
    assert (len(world.machines()), world.calls("delete")) == (sum(job.count for job in jobs), 0)


def test_launches_that_wait_for_room_share_a_request_whatever_their_stamps(site):
    world = site("target_shape: any_single_zone, ", "limits: {bulk_operations: 1}")  # which cannot go singly
    jobs = submit(world, [2] * 8, every=2)
    until_running(world, jobs, 2 * CREATE)
    assert (
        world.calls("bulkInsert"),
        len({vm.labels["tidegate-generation"] for vm in world.machines()}),
    ) == (2, 2)
    answers = [decode_feedback("lab", data) for channel, data in world.published if channel == "feedback"]
    made = {each.nodes: each.stamp for answer in answers for each in answer.notices if each.kind == "made"}
    assert made["lab-cpu-[14-15]"] == next(e.stamp for e in world.status().nodes if e.name == "lab-cpu-15")
    for job in jobs:
        world.slurm.end(job, "done")
    world.promises.settle()


def resume(world, **wants):
    wants = {Node("cpu", int(name[1:])): want for name, want in wants.items()}
    world.deliver("resume", encode_event("lab", Event("resume", wants)))


def test_a_node_whose_last_down_is_later_than_anothers_stamp_does_not_share_its_request(site):
    world = site()
    world.kill_agent()
    resume(world, n0=Want(10), n1=Want(30, 20), n2=Want(40, 5))
    world.run(3 * CREATE)
    assert [vm.labels["tidegate-generation"] for vm in world.machines()] == ["10", "30", "30"]
    assert (world.calls("bulkInsert"), world.calls("delete")) == (2, 0)


def test_a_machine_with_anothers_stamp_is_not_given_to_slurm_before_its_record_protects_it(site):
    """The ledger has lost the down at 20, which then arrives."""
    world = site()
    world.kill_agent()
    resume(world, n0=Want(1, 1), n1=Want(1, 1))
    world.run(5)
    world.cloud.settings.operation_lag_s = 500
    resume(world, n0=Want(10, 1), n1=Want(30, 1))
    world.run(CREATE + 5)
    world.deliver("cleanup")
    world.deliver(
        "sync", encode_event("lab", Event("sync", {Node("cpu", 0): Want(10, 1), Node("cpu", 1): Want(30, 1)}))
    )
    world.run(5)
    assert said_to_be_up(world) == {0}
    world.run(600)
    before = world.ids()
    resume(world, n1=Want(20, 20))
    world.run(60)
    assert world.ids() == before and len(before) == 2


def without_counts(world):
    """Google may refuse a request before it makes any VM, and then gives no hint of how many would fit."""
    call = world.compute.call

    def hide(method, *rest):
        reply = call(method, *rest)
        if method.endswith(".wait"):
            world.compute.operations.when_done(
                reply, lambda: reply.pop("instancesBulkInsertOperationMetadata", 0)
            )
        return reply

    world.compute.call = hide


@pytest.mark.parametrize(
    ("room", "counted", "creates"),
    [(0, True, 3), (4, True, 3), (203, True, 3), (399, True, 3), (200, False, 4), (399, False, 5)],
)
def test_with_room_for_some_the_oldest_run_and_the_others_are_told(site, room, counted, creates):
    world = site()
    world.limit(available=room, message="no more")
    if not counted:
        without_counts(world)
    jobs = submit(world, [4] * 100)
    world.until(
        lambda: all(job.state == "running" or job.requeues for job in jobs), creates * (CREATE + 2) + 10
    )
    assert [job.state == "running" for job in jobs] == [n < room // 4 for n in range(100)]
    assert all("no more" in job.comment for job in jobs[room // 4 :]) and not world.calls("delete")


def test_a_small_job_is_not_refused_for_machines_that_a_larger_request_held_and_gave_back(site):
    world = site()
    world.limit(available=11)
    jobs = submit(world, [4, 4, 4, 4, 2, 1])
    world.until(lambda: all(job.state == "running" or job.requeues for job in jobs), 6 * CREATE)
    assert [job.state == "running" for job in jobs] == [True, True, False, False, True, True]


def test_jobs_that_the_first_zone_has_no_room_for_go_whole_to_the_next(site):
    world = site()
    world.limit(zone="us-central1-a", available=42)
    jobs = submit(world, [4] * 30)
    until_running(world, jobs, 3 * CREATE + 20)
    assert ["".join({node.machine.zone[-1] for node in job.nodes}) for job in jobs] == ["a"] * 10 + ["b"] * 20


@pytest.mark.parametrize("taken_name_stops_request", [True, False])
def test_a_name_that_someone_else_has_taken_moves_only_its_own_job(site, taken_name_stops_request):
    world = site()
    world.cloud.settings.taken_name_stops_request = taken_name_stops_request
    world.plant("lab-cpu-3", labels={})
    jobs = submit(world, [2] * 3)
    until_running(world, jobs, 2 * CREATE + 15)
    assert [job.nodes[0].machine.zone[-1] for job in jobs] == ["a", "b", "a"]


def test_a_job_that_single_creates_leave_short_is_undone(site):
    world = site(rest="limits: {bulk_operations: 1}")
    world.limit(available=5, message="no more")
    first, second = submit(world, [2, 4], every=2)
    world.until(lambda: second.requeues, 3 * CREATE)
    assert (world.calls("insert"), "no more" in second.comment) == (4, True)
    world.until(lambda: len(world.machines()) == 2 and first.state == "running", 30)


def test_a_job_stays_whole_though_the_agent_restarts_while_it_is_made_singly(site):
    world = site(rest="limits: {bulk_operations: 1}")
    world.limit(available=5)
    _, second = submit(world, [2, 4], every=2)
    world.start_agent()
    world.until(lambda: second.requeues, 3 * CREATE)
    assert (world.calls("insert"), said_to_be_up(world)) == (4, {0, 1})


def test_nodes_that_are_powered_down_while_their_policy_is_made_get_no_machines(site):
    world = site("placement: job, ")
    (job,) = submit(world, [4], every=5)
    give_up(world, job)
    world.until(lambda: not world.status().nodes, 15)
    world.promises.settle()
    assert not world.calls("bulkInsert")


def test_a_create_that_is_only_throttled_ends_once_its_first_send_can_no_longer_land(site):
    world, frozen = site(), []

    def freeze(caller, _, what):
        if what.endswith("bulkInsert") and not frozen:
            frozen.append(caller)
            world.time.sleep(400)
            world.cloud.settings.bulk_limit = 1

    world.weather.before_call, world.cloud.settings.bulk_limit = freeze, 0
    (job,) = submit(world, [2], every=5)
    give_up(world, job)
    world.until(world.machines, 420)
    assert [node.state for node in world.status().nodes] == ["deleting"] * 2
    world.promises.settle()

    def reset(caller, _, what):
        if what.endswith("bulkInsert") and len(frozen) == 1:
            frozen.append(caller)
            raise CloudError(Cause.TRANSIENT, "the connection was reset")

    world.weather.before_call, world.cloud.settings.bulk_limit = reset, 0
    (job,) = submit(world, [2], every=5)
    give_up(world, job)
    world.until(lambda: not world.status().nodes, 800)


def test_a_machine_that_only_a_half_answered_batch_has_shown_is_not_forgotten(site):
    world, calls = site(), []
    until_running(world, submit(world, [600]), 60)
    world.run(60)
    world.cloud.settings.list_lag_s = 200
    (job,) = submit(world, [1], every=5)
    give_up(world, job)
    world.run(5)

    def refuse_the_other_zone(method):
        calls.append(method)
        if len(calls) % 2 == 0:
            raise ApiError(503, "backendError", "no")

    world.weather.before_batched_call = refuse_the_other_zone
    world.until(lambda: len(world.status().nodes) == 600, 3 * CREATE)
    assert calls and len(world.machines()) == 600


def test_a_machine_with_no_record_is_looked_for_in_zones_that_have_left_the_config(site):
    world = site()
    (job,) = submit(world, [1])
    until_running(world, [job], 60)
    world.reconfigure(SITE.replace("us-central1-a, ", ""))
    world.weather = Losing("sync")
    world.wipe_firestore()
    world.slurm.end(job, "done")
    world.run(40)
    assert [node.state for node in world.status().nodes] == ["deleting"]


@mock.patch("functions.planning.requests._VMS_BEING_CREATED", 110)
def test_a_later_job_does_not_take_the_room_that_an_earlier_one_waits_for(site):
    world = site()
    _, older, later = jobs = submit(world, [20, 100, 70], every=3)
    until_running(world, jobs, 3 * CREATE + 10)
    assert older.nodes[0].machine.created < later.nodes[0].machine.created


@pytest.mark.parametrize("redeliver", [True, False])
def test_launches_go_on_when_the_run_that_waits_for_them_dies(site, redeliver):
    world = site()
    world.redeliver = redeliver
    jobs = submit(world, [2] * 5, every=2)
    assert world.runs["resume"] == 1
    world.kill_functions()
    until_running(world, jobs, CREATE + 10 if redeliver else 60 + 10)


def test_a_stream_that_outlasts_a_function_is_served_to_its_end(site):
    world = site()
    jobs = []
    for _ in range(50):
        jobs += submit(world, [2], every=20)
        assert {job.state for job in jobs[:-1]} <= {"running"}


def test_a_small_resume_or_suspend_beside_a_large_fleet_lists_nothing(site):
    world, listings = site(), []
    until_running(world, submit(world, [600]), 60)
    world.run(60)
    world.weather.before_call = lambda caller, _, what: listings.append((caller, what))
    (job,) = submit(world, [2], seconds=5)
    world.until(lambda: job.state == "done" and len(world.status().nodes) == 600, 100)
    assert {caller for caller, what in listings if what.endswith("List")} <= {"sync", "cleanup"}


@pytest.mark.parametrize("size", [1, 25])
def test_twelve_suspends_are_awaited_by_one_run_with_few_listings(site, size):
    world = site()
    world.cloud.settings.delete_s = 50
    jobs = submit(world, [size] * 12)
    until_running(world, jobs, 60)
    for job in jobs:
        world.slurm.end(job, "done")
        world.run(1)
    world.cloud.calls.clear()
    world.until(lambda: world.calls("delete") == 12 * size, 40)
    world.run(3)
    assert world.runs["suspend"] == 1
    world.until(lambda: not world.status().nodes, 60)
    assert world.calls("aggregatedList") <= 20


@pytest.mark.parametrize(("later", "listings"), [(1, 2), (10, 3)])
def test_a_large_launch_that_is_handed_over_is_judged_by_the_last_listing_only_if_that_is_recent(
    site, later, listings
):
    world = site(rest="limits: {bulk_operations: 1}")
    jobs = submit(world, [100, 510], every=later)
    world.run(3)
    assert methods(world)["aggregatedList"] == listings
    until_running(world, jobs, 3 * CREATE)


def test_a_very_large_resume_is_sent_with_the_hook_calls_that_come_while_it_is_read(site, monkeypatch):
    world, trusted, late = site(), StampGuard.trusted, ["lab-cpu-[3-4]"]

    def slowly(self, entries):
        if entries and late:
            hook.record(world.journal, "resume", late.pop(), [], world.controller_time())
        return trusted(self, entries)

    monkeypatch.setattr(agent, "_MANY", 2)
    monkeypatch.setattr(StampGuard, "trusted", slowly)
    hook.record(world.journal, "resume", "lab-cpu-[0-2]", [], world.controller_time())
    world.controller.agent.publish_changes()
    sent = [decode_event("lab", data) for channel, data in world.published if channel == "resume"]
    assert [len(each.wants) for each in sent] == [5]
