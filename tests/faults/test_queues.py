"""Flex-start VMs and queued TPUs: one request, shown as queued, and withdrawn when it is no longer wanted."""

import pytest

from tests.simulation.world import config

QUEUES = config(
    one="machine_type: c2-standard-4, zones: us-central1-a, dynamic_nodes: 2, provisioning: flex_start",
    tpu="queued: true, provisioning: spot",
).replace(", exclusive: true", "")
FLEX, TPU = "lab-one-[0-1]", "lab-tpu-[0-1]"
either = pytest.mark.parametrize("nodes", [FLEX, TPU])


@pytest.fixture
def world(make_world):
    return make_world(QUEUES)


def queued_job(world, nodes, **options):
    world.limit(available=0)
    job = world.slurm.submit(nodes, **options)
    world.until(lambda: [node.state for node in world.status().nodes] == ["queued"] * len(job.candidates), 30)
    return job


@either
def test_a_request_waits_for_hours_and_the_job_is_cancelled(world, nodes):
    job = queued_job(world, nodes)
    request = world.queue()
    world.run(3 * 3_600)
    assert (world.queue(), len(request), job.state, job.requeues) == (request, 1, "configuring", 0)
    assert len(world.cleanups) == 36 and not +world.runs
    world.slurm.end(job, "cancelled")
    world.until(lambda: not world.queue() and not world.status().nodes, 30)
    world.limit(available=None)
    world.run(300)
    assert (world.resources(), world.machines()) == ([], [])
    assert not world.status().nodesets[1].cool_down_until
    world.promises.settle()


@either
def test_a_job_runs_when_its_turn_comes_and_nothing_is_left_after_it(world, nodes):
    job = queued_job(world, nodes)
    world.run(1_000)
    world.limit(available=None)
    world.until(lambda: job.state == "running", 80)
    world.promises.settle()
    assert (job.state, job.requeues, world.resources()) == ("done", 0, [])


@either
def test_a_request_that_waits_too_long_is_withdrawn_before_slurm_gives_up_in_silence(make_world, nodes):
    world = make_world(
        QUEUES.replace("flex_start", "flex_start, queue_timeout: 900").replace(
            "queued:", "queue_timeout: 900, queued:"
        )
    )
    job = queued_job(world, nodes)
    world.until(lambda: job.requeues, 1_000)
    assert "withdrawn before any capacity came" in job.comment and not world.queue()


def test_queues_share_the_time_and_a_fallback_follows_them(make_world):
    world = make_world(
        config(cpu="provisioning: flex_start, queue_timeout: 600, fallbacks: [{provisioning: standard}]")
    )
    world.limit(provisioning="flex_start", available=0)
    job = world.running_job("lab-cpu-[0-1]")
    assert (job.requeues, world.calls("cancel"), world.machines()[0].provisioning) == (0, 2, "standard")


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        ("2:00:00", 7_400),
        ("1:00", 600),
        ("2-00:30:00", 174_800),
        ("9-00:00:00", 604_800),
        ("UNLIMITED", 604_800),
    ],
)
def test_the_duration_is_the_jobs_time_limit_and_the_time_to_boot(world, limit, seconds):
    queued_job(world, FLEX, limit=limit)
    ((request,),) = (group.requests.values() for group in world.compute.groups.by_path.values())
    assert request["requestedRunDuration"] == {"seconds": str(seconds)}


def test_a_flex_start_tpu_has_its_jobs_duration_too(make_world):
    world = make_world(config(tpu="provisioning: flex_start"))
    queued_job(world, TPU, limit="1:00:00")
    (request,) = world.tpu.queued.by_path.values()
    assert request.body["runDuration"] == {"maxRunDuration": "3800s"}


def test_one_node_jobs_queue_apart_and_no_second_job_starts_on_their_machines(world):
    jobs = [world.slurm.submit(FLEX, count=1, seconds=20, limit=f"{n}:00:00") for n in (1, 2, 3)]
    world.until(lambda: all(job.state == "done" for job in jobs))
    assert len({job.machines[0] for job in jobs}) == len(world.resources("resize_request")) == 3


@either
def test_a_machine_that_does_not_join_is_not_paid_for_until_the_long_timeout(world, nodes):
    world.cloud.settings.slurmd_starts = False
    job = world.slurm.submit(nodes)
    world.until(lambda: job.requeues and not world.machines(), 320)
    assert "did not join within 200 s" in job.comment


@either
def test_a_request_that_firestore_has_lost_leaves_the_queue_once_its_job_is_gone(world, nodes):
    job = queued_job(world, nodes)
    world.wipe_firestore()
    world.run(700)
    assert len(world.queue()) == 1
    world.wipe_firestore()
    world.slurm.end(job, "cancelled")
    world.until(lambda: not world.resources(), 400)


def test_a_running_flex_start_job_keeps_its_group_through_a_wiped_firestore(world):
    job = world.running_job(FLEX)
    world.wipe_firestore()
    world.run(1_000)
    assert (job.machines, job.requeues) == (world.ids(), 0)


def test_a_preempted_tpu_and_its_queued_resource_go_before_the_retry(world):
    job = world.running_job(TPU)
    (first,) = world.resources()
    world.lose(world.machines()[0])
    world.until(lambda: job.requeues, 10)
    assert [world.slurm.nodes[f"lab-tpu-{n}"].job for n in (0, 1)] == [None, None]
    world.until(lambda: not world.resources() and not world.machines(), 10)
    world.until(lambda: job.state == "running")
    assert [each["name"] != first["name"] for each in world.resources()] == [True]


@pytest.mark.parametrize("step", range(3))
def test_a_refusal_at_any_step_reaches_the_job_and_leaves_nothing(world, step):
    job = world.slurm.submit(FLEX)
    while world.calls("insert") < step:
        world.run(0.01)
    world.refuse(method="insert", status=400, reason="invalid", message="not for this machine type")
    world.until(lambda: "not for this machine type" in job.comment, 20)
    world.slurm.end(job, "cancelled")
    world.until(lambda: not world.resources(), 910)
