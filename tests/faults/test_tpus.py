"""Jobs of several slices, reserved TPUs, and TPUs that are stopped and not deleted."""

import pytest

from tests.simulation.world import PRESERVED, Weather, config

TWO_ZONES = config(tpu="fallbacks: [{zones: us-central1-a}]", slices=2)


def test_the_slices_of_a_job_move_to_the_next_zone_together(make_world):
    world = make_world(TWO_ZONES)
    world.limit(zone="us-central1-b", available=0)
    assert world.running_job("lab-tpu-[0-3]").requeues == 0
    assert [tpu.zone for tpu in world.machines()] == ["us-central1-a"] * 2


def test_a_job_that_gets_only_one_of_its_slices_keeps_none_and_then_tries_elsewhere(make_world):
    world = make_world(TWO_ZONES)
    world.limit(zone="us-central1-b", available=1)
    job = world.slurm.submit("lab-tpu-[0-3]", seconds=1e6)
    world.until(lambda: job.requeues and not world.machines(), 15)
    world.until(lambda: job.state == "running")
    assert ([tpu.zone for tpu in world.machines()], job.requeues) == (["us-central1-a"] * 2, 1)


@pytest.mark.parametrize("queued", [True, False])
@pytest.mark.parametrize(
    ("keys", "terms"),
    [
        ("provisioning: reserved", "reservation"),
        ("reservation: r", "reservation"),
        ("provisioning: spot", "spot"),
    ],
)
def test_a_tpu_is_asked_for_on_its_terms(make_world, keys, terms, queued):
    world = make_world(config(tpu=f"{keys}, queued: {queued}"))
    world.running_job("lab-tpu-[0-1]")
    assert (world.machines()[0].provisioning, len(world.resources())) == (terms, queued)


@pytest.fixture
def stopped(make_world):
    world = make_world(config(one=PRESERVED))
    world.running_job("lab-one-0", seconds=1)
    world.until(lambda: world.slurm.nodes["lab-one-0"].state == "idle+powered_down", 30)
    assert [(tpu.name, tpu.status) for tpu in world.machines()] == [("lab-one-0", "STOPPED")]
    return world


def test_a_preserved_tpu_is_never_swept_and_starts_at_once_under_its_new_generation(stopped):
    (tpu,), old = stopped.machines(), stopped.machines()[0].labels
    job = stopped.slurm.submit("lab-one-0")
    stopped.until(lambda: job.state == "running", 15)
    assert job.machines == [tpu.id] and tpu.labels["tidegate-generation"] > old["tidegate-generation"]
    stopped.promises.settle()
    stopped.wipe_firestore()
    stopped.run(1_000)
    assert (stopped.machines(), stopped.calls("create"), stopped.calls("delete")) == ([tpu], 1, 0)


def test_a_start_waits_for_any_stop_that_a_wiped_firestore_may_have_forgotten(stopped):
    stopped.wipe_firestore()
    job = stopped.slurm.submit("lab-one-0")
    stopped.run(590)
    assert stopped.calls("start") == 0
    stopped.until(lambda: job.state == "done")


def test_a_start_that_finds_no_capacity_keeps_the_tpu(stopped):
    stopped.limit(available=0, message="none left")
    job = stopped.slurm.submit("lab-one-0")
    stopped.until(lambda: "none left" in job.comment, 15)
    stopped.limit(available=None)
    stopped.until(lambda: job.state == "done")
    assert (stopped.calls("create"), stopped.calls("delete")) == (1, 0)


@pytest.mark.parametrize(("how", "creates"), [("stop", 1), ("preempt", 2)])
def test_a_preserved_tpu_that_is_lost_is_made_anew_only_if_it_cannot_start(stopped, how, creates):
    job = stopped.running_job("lab-one-0")
    stopped.lose(stopped.machines()[0], how)
    stopped.until(lambda: job.requeues and job.state == "running", 150)
    assert stopped.calls("create") == creates


def test_a_tpu_that_the_config_no_longer_preserves_is_deleted(stopped):
    stopped.reconfigure(config(one=PRESERVED.replace("true", "false")))
    stopped.until(lambda: not stopped.machines(), 70)


def test_gone_waits_for_a_start_that_a_frozen_function_sends_late(stopped):
    class Frozen(Weather):
        def before_call(self, caller, number, what):
            if what == "nodes.start" and caller == "resume":
                stopped.time.sleep(300)

    stopped.weather = Frozen()
    job = stopped.slurm.submit("lab-one-0", seconds=1)
    stopped.until(lambda: job.state == "done")
    stopped.until(lambda: stopped.calls("start") == 2)
    stopped.promises.settle()
