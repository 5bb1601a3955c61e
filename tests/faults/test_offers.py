"""A launch finds what capacity there is, and a nodeset that has none steps aside for a while."""

import itertools
import random
from collections import Counter

import pytest

from functions.model.errors import Cause, CloudError
from tests.simulation.world import CONFIG, Weather, config
from tidegate.local.catalog import Reservation

CPU = "lab-cpu-[0-1]"
TWO_NODESETS = CONFIG.replace("[cpu, tpu]", "[cpu, one, tpu]").replace("nodesets: [one]", "nodesets: [tpu]")


def sized(text, nodes):
    return text.replace("dynamic_nodes: 3", f"dynamic_nodes: {nodes}")


def asked(world):
    return [call["time"] for call in world.cloud.calls if call["method"] == "bulkInsert"]


def zones(world):
    return "".join(machine.zone[-1] for machine in sorted(world.machines(), key=lambda each: each.name))


def test_the_only_zone_is_out_for_ten_minutes(world):
    world.limit(available=0, message="none left")
    job = world.slurm.submit("lab-one-0")
    world.run(600)
    gaps = [round(later - earlier, -1) for earlier, later in itertools.pairwise(asked(world))]
    assert (world.machines(), job.requeues) == ([], 3) and "none left" in job.comment
    assert gaps[0] >= 150 and gaps[1] >= 300
    world.limit(available=None)
    world.until(lambda: job.state == "done", 700)


def test_quota_fits_one_node_of_a_two_node_job(world):
    world.limit(available=1, quota="C2_CPUS")
    job = world.slurm.submit(CPU)
    world.run(600)
    assert "Quota 'C2_CPUS' exceeded" in job.comment
    assert (world.machines(), world.calls("delete"), len(asked(world))) == ([], 0, 6)
    world.slurm.end(job, "cancelled")
    jobs = [world.slurm.submit("lab-cpu-[0-2]", count=1, seconds=1e6) for _ in range(2)]
    world.until(lambda: {job.state for job in jobs} == {"running", "pending"})
    assert len(world.machines()) == 1


def test_narrower_jobs_keep_their_chance_where_there_is_no_other_nodeset(make_world):
    world = make_world(
        CONFIG.replace("[cpu, tpu]", "[cpu]").replace("nodesets: [one]", "nodesets: [one, tpu]")
    )
    world.limit(available=2)
    wide = world.slurm.submit("lab-cpu-[0-2]")
    world.until(lambda: wide.requeues)
    narrow = world.slurm.submit("lab-cpu-[0-2]", count=2)
    world.until(lambda: narrow.state == "running", 40)
    assert "drain" in world.slurm.nodes["lab-cpu-2"].flags


def test_an_offer_that_was_out_is_passed_over_by_every_nodeset_until_the_memory_expires(make_world):
    one = "machine_type: c2-standard-4, zones: [us-central1-a, us-central1-b], dynamic_nodes: 1"
    world = make_world(config(one=one))
    world.limit(zone="us-central1-a", available=0)
    world.running_job("lab-cpu-0")
    world.limit(zone="us-central1-a", available=None)
    world.running_job("lab-one-0")
    assert (zones(world), len(asked(world))) == ("bb", 3)
    world.run(150)
    world.slurm.update("lab-cpu-1", "power_up")
    world.until(lambda: zones(world) == "bab", 10)


def test_an_offer_that_was_out_is_still_tried_before_a_job_fails(world):
    world.limit(zone="us-central1-a", available=0)
    world.running_job("lab-cpu-0")
    world.limit(zone="us-central1-a", available=None)
    world.limit(zone="us-central1-b", available=0)
    assert (world.running_job("lab-cpu-1").requeues, zones(world)) == (0, "ba")


def test_a_wide_request_that_failed_says_nothing_about_a_narrow_one(make_world):
    world = make_world(sized(CONFIG, 4))
    world.limit(zone="us-central1-a", available=1)
    world.running_job(CPU)
    world.running_job("lab-cpu-3")
    assert zones(world) == "bba"


def test_many_jobs_do_not_each_ask_for_what_one_has_just_found_out(make_world):
    world = make_world(sized(CONFIG, 40))
    world.limit(available=0, message="none left")
    jobs = [world.slurm.submit(f"lab-cpu-[{n}-{n + 1}]") for n in range(0, 40, 2)]
    world.until(lambda: all(job.requeues and "none left" in job.comment for job in jobs), 10)
    assert len(asked(world)) == 5  # all together, and then the oldest beside the rest, in each zone


@pytest.mark.parametrize("listed", [True, False])
def test_spot_is_out_everywhere(make_world, listed):
    world = make_world(config(cpu="provisioning: spot" + ", fallbacks: [{provisioning: standard}]" * listed))
    world.limit(provisioning="spot", available=0)
    world.slurm.submit("lab-cpu-0", seconds=1e6)
    world.run(60)
    assert [machine.provisioning for machine in world.machines()] == ["standard"] * listed
    world.limit(provisioning="spot", available=None)
    world.run(150)
    world.running_job("lab-cpu-1")
    assert world.machines("lab-cpu-1")[0].provisioning == "spot"


def test_a_job_moves_to_another_nodeset_and_the_first_comes_back_unaided(make_world):
    world = make_world(TWO_NODESETS)
    busy = world.running_job("lab-cpu-0")
    world.promises.drain("lab-cpu-2", "bad disk")
    world.limit(provisioning="standard", available=0)
    job = world.slurm.submit("lab-cpu-[0-2],lab-one-0", count=1, seconds=1e6)
    world.until(lambda: job.state == "running", 15)
    assert ([node.name for node in job.nodes], job.requeues) == (["lab-one-0"], 1)
    assert (busy.state, world.slurm.nodes["lab-cpu-0"].state) == ("running", "allocated")
    world.until(lambda: world.slurm.nodes["lab-cpu-1"].state == "idle+powered_down", 160)
    assert world.slurm.nodes["lab-cpu-2"].reason == "bad disk"


def test_a_name_that_is_taken_does_not_rest_the_nodeset(world):
    for zone in "ab":
        world.plant("lab-cpu-0", f"us-central1-{zone}", labels={})
    job = world.slurm.submit("lab-cpu-0")
    world.until(lambda: job.requeues)
    assert not world.status().nodesets[0].cool_down_until


def test_what_only_the_cloud_can_refuse_fails_that_nodeset_alone_and_ever_more_rarely(world):
    world.refuse(
        method="bulkInsert",
        status=400,
        reason="invalid",
        times=999,
        name="lab-one-0",
        message="no such image",
    )
    job = world.slurm.submit("lab-one-0")
    assert world.running_job(CPU).requeues == 0
    world.run(3_600)
    assert "no such image" in job.comment and job.requeues == 8


def test_a_job_gets_its_new_nodes_beside_those_that_it_has(world):
    world.limit(zone="us-central1-a", available=0)
    first = world.running_job("lab-cpu-0")
    world.limit(zone="us-central1-a", available=None)
    world.run(200)
    world.slurm.end(first)
    world.running_job("lab-cpu-[0-2]")
    assert zones(world) == "bbb"


def test_a_job_across_nodesets_gets_them_all_in_one_zone_or_none(make_world):
    one = "machine_type: n2-standard-4, zones: [us-central1-a, us-central1-b], dynamic_nodes: 1"
    world = make_world(config(one=one))
    world.limit(zone="us-central1-a", machine_type="n2-standard-4", available=0, message="no n2")
    world.slurm.on_registration = lambda node: joined.append(node.name)
    joined, job = [], world.slurm.submit("lab-cpu-[0-1],lab-one-0", seconds=1e6)
    world.until(lambda: job.requeues and not world.machines(), 15)
    assert not joined and "no n2" in job.comment
    world.until(lambda: job.state == "running")
    assert (zones(world), job.requeues) == ("bbb", 1)


@pytest.mark.parametrize(
    ("shape", "room_in_a", "singles", "calls"),
    [("balanced", None, "aabb", 1), ("any", 3, "aaab", 1), ("any_single_zone", 0, "bbbb", 3)],
)
def test_target_shapes_spread_one_node_jobs_but_never_a_wider_one(
    make_world, shape, room_in_a, singles, calls
):
    world = make_world(sized(config(cpu=f"target_shape: {shape}"), 6))
    world.limit(zone="us-central1-a", available=room_in_a)
    jobs = [world.slurm.submit(f"lab-cpu-{n}", seconds=1e6) for n in range(4)]
    world.until(lambda: all(job.state == "running" for job in jobs), 30)
    assert ("".join(sorted(zones(world))), len(asked(world))) == (singles, calls)
    assert world.running_job("lab-cpu-[4-5]").requeues == 0
    assert zones(world)[4:] in ("aa", "bb")


RESERVED = "machine_type: c2-standard-4, zones: us-central1-a, dynamic_nodes: 1, reservation: "


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    ("trouble", "text"),
    [
        ({"exists": False}, "was not found"),
        ({"count": 0}, "no resources left"),
        ({"specific": False}, "is not specific"),
    ],
)
def test_a_reservation_that_is_misspelt_full_or_not_specific(make_world, trouble, text, listed):
    world = make_world(config(one=RESERVED + "mine" + ", fallbacks: [{provisioning: standard}]" * listed))
    world.compute.catalog.reserve(
        Reservation(project="my-project", zone="us-central1-a", name="mine", **trouble)
    )
    job, other = world.slurm.submit("lab-one-0"), world.slurm.submit(CPU)
    world.run(20)
    assert [machine.provisioning for machine in world.machines("lab-one")] == ["standard"] * listed
    assert (other.state, job.requeues, text in job.comment) == ("running", int(not listed), not listed)


@pytest.mark.parametrize("traits", [{}, {"dense": True}, {"policy": "theirs"}])
def test_a_shared_reservation_is_asked_for_by_its_owner_and_on_its_own_terms(make_world, traits):
    world = make_world(config(one=RESERVED + "projects/the-owner/reservations/ours, placement: nodeset"))
    world.compute.catalog.reserve(
        Reservation(project="the-owner", zone="us-central1-a", name="ours", **traits)
    )
    assert world.running_job("lab-one-0").requeues == 0
    assert world.machines()[0].spec["reservationAffinity"]["values"] == [
        "projects/the-owner/reservations/ours"
    ]
    assert world.calls("insert") == 0


def test_a_reservation_that_may_not_be_read_still_leaves_the_fallbacks(make_world):
    world = make_world(
        config(one=RESERVED + "projects/the-owner/reservations/ours, fallbacks: [{provisioning: spot}]")
    )

    def forbid(caller, number, what):
        if what == "reservations.get":
            raise CloudError(Cause.DENIED, "forbidden")

    world.weather.before_call = forbid
    assert (world.running_job("lab-one-0").requeues, world.machines()[0].provisioning) == (0, "spot")


def test_one_call_in_five_is_rate_limited_and_each_node_is_created_once(make_world):
    class Throttled(Weather):
        def before_call(self, caller, number, what):
            if "." in what and chance.random() < 0.2:
                raise CloudError(Cause.THROTTLED, "Rate Limit Exceeded")

    world, chance, made = make_world(sized(config(cpu="placement: job"), 30)), random.Random(1), Counter()
    world.weather, world.slurm.on_registration = Throttled(), lambda node: made.update([node.name])
    jobs = [world.slurm.submit(f"lab-cpu-[{n}-{n + 2}]", seconds=1e6) for n in range(0, 30, 3)]
    world.until(lambda: all(job.state == "running" for job in jobs), 150)
    assert (len(world.machines()), set(made.values()), world.calls("delete")) == (30, {1}, 0)
    assert not any(job.requeues for job in jobs)


def test_a_job_of_5001_nodes_is_made_in_one_zone_and_seen_over_many_pages(make_world):
    world = make_world(sized(CONFIG, 5_002), 0, False)
    world.limit(zone="us-central1-a", available=1)
    world.slurm.update("lab-cpu-5001", "power_up")
    world.until(world.ids, 10)
    job = world.running_job("lab-cpu-[0-5000]")
    assert (job.requeues, Counter(zones(world))) == (0, {"a": 1, "b": 5_001})
    assert world.status().nodesets[0].up == 5_002
