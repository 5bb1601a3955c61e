"""One dead zone never stops launches in another."""

import pytest

from tests.simulation.world import CONFIG, config

A, B = "us-central1-a", "us-central1-b"
TPUS = config(tpu=f"fallbacks: [{{zones: {A}}}]")


@pytest.fixture(params=[False, True], ids=["lists name it", "lists fail"])
def kill(request):
    def kill(world, zone):
        world.cloud.settings.outage_fails_lists = request.param
        world.cloud.settings.unreachable_zones = [zone]

    return kill


@pytest.mark.parametrize(
    ("text", "nodes", "dead", "other"),
    [
        (CONFIG, "lab-cpu-[0-1]", A, B),
        (CONFIG, "lab-cpu-[0-1]", B, A),
        (config(cpu="target_shape: any"), "lab-cpu-[0-1]", A, B),
        (config(rest="limits: {nodes: 4}"), "lab-cpu-[0-1]", A, B),
        (TPUS, "lab-tpu-[0-1]", B, A),
    ],
    ids=["the first zone", "the second", "a regional request", "under limits", "a TPU"],
)
def test_nodes_come_and_go_in_the_other_zone_at_their_usual_pace(make_world, kill, text, nodes, dead, other):
    world = make_world(text)
    kill(world, dead)
    for _ in range(2):
        job = world.slurm.submit(nodes, seconds=5)
        world.until(lambda job=job: job.state == "running", 15)
        assert {machine.zone for machine in world.machines()} == {other}
        world.until(lambda: all(node.state == "idle+powered_down" for node in world.slurm.nodes.values()), 45)


def test_a_machine_in_the_dead_zone_is_neither_lost_nor_gone_nor_doubled(world, kill):
    job = world.running_job("lab-cpu-0", seconds=200)
    kill(world, A)
    world.run(600)
    assert (job.state, job.requeues, world.calls("bulkInsert")) == ("done", 0, 1)
    assert [node.state for node in world.status().nodes] == ["deleting"]
    world.cloud.settings.unreachable_zones = []
    world.promises.settle()


def test_operations_in_the_dead_zone_stop_counting_against_the_bulk_limit(world, kill, monkeypatch):
    monkeypatch.setattr("functions.planning.requests._SMALL", 0)
    world.cloud.settings.create_s = 5_000
    for number in range(2):
        stuck = world.slurm.submit(f"lab-cpu-{number}")
        world.until(lambda number=number: world.calls("bulkInsert") > number)
    world.run(2)
    world.cloud.settings.create_s = 1
    kill(world, A)
    job = world.slurm.submit("lab-cpu-2")
    world.until(lambda: job.state == "running", 30)
    world.until(lambda: f"{A} cannot be reached" in stuck.comment, 200)
    assert world.calls("bulkInsert") == 3


def test_a_launch_with_no_other_zone_outlasts_a_short_outage_and_is_told_of_a_long_one(world, kill):
    kill(world, A)
    told = world.slurm.submit("lab-one-0", seconds=1)
    world.until(lambda: f"{A} cannot be reached" in told.comment, 175)  # 160 s, and one pause between looks
    world.until(lambda: told.state == "configuring")
    world.run(30)
    world.cloud.settings.unreachable_zones = []
    world.until(lambda: told.state == "done", 30)
    assert told.requeues == 1


def test_a_zone_whose_creates_get_no_answer_goes_last_though_lists_do_not_name_it(world):
    world.refuse(method="bulkInsert", name="lab-cpu-0", times=10_000)
    world.slurm.submit("lab-cpu-0")
    world.run(30)
    world.running_job("lab-cpu-1")
    assert [machine.zone for machine in world.machines()] == [B]


def test_a_disk_that_is_left_in_the_other_zone_gives_its_name_back(world, kill):
    kill(world, A)
    job = world.running_job("lab-cpu-0")
    world.lose(world.machines()[0], "delete_keep_disk")
    world.until(lambda: job.requeues and job.state == "running", 150)
