"""cluster.yaml changes under running jobs, and reaches the functions, the agent and Slurm by itself."""

import re

import pytest

from tests.simulation.promises import Broken
from tests.simulation.world import CONFIG, World
from tidegate.controller.rollout import draining

SMALLER = CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 1")


@pytest.fixture
def world():
    with World(changing=True) as world:
        yield world


def cpus(world):
    return [name for name in world.slurm.nodes if "cpu" in name]


def test_a_busy_node_leaves_slurm_only_when_its_job_has_ended(world):
    job = world.running_job("lab-cpu-2", seconds=300)
    world.rollouts.apply(SMALLER)
    world.until(lambda: cpus(world) == ["lab-cpu-0", "lab-cpu-2"])
    assert job.state == "running"
    world.promises.settle()
    assert (job.state, job.requeues, cpus(world)) == ("done", 0, ["lab-cpu-0"])


def test_a_rollout_that_does_not_wait_for_jobs_is_caught(world, monkeypatch):
    monkeypatch.setattr(draining, "_is_safe", lambda state: True)
    with pytest.raises(Broken, match="was to leave Slurm under a job"):
        test_a_busy_node_leaves_slurm_only_when_its_job_has_ended(world)


def test_cold_functions_and_a_new_agent_keep_the_last_working_config(world):
    world.rollouts.apply(CONFIG.replace("us-central1-a, us-central1-b", "us-central1-f"))
    world.run(70)
    world.rollouts.stored = "nodesets: ["
    world.rollouts.start_functions_cold()
    world.start_agent()
    world.running_job("lab-cpu-0")
    assert [machine.zone for machine in world.machines()] == ["us-central1-f"]


def test_a_static_node_that_an_admin_has_drained_does_not_hold_up_its_change():
    static = CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 2, static_nodes: 1")
    with World(static, changing=True) as world:
        world.until(lambda: world.slurm.nodes["lab-cpu-0"].state == "idle")
        world.slurm.update("lab-cpu-0", "drain", "bad disk")
        world.run(20)
        world.rollouts.apply(static.replace("c2-standard-4", "c2-standard-8"))
        world.until(lambda: not world.machines(), 200)
        world.run(100)
        node = world.slurm.nodes["lab-cpu-0"]
        assert (node.reason, "drain" in node.flags) == ("bad disk", True)


@pytest.mark.parametrize("loses_ledger", [False, True])
@pytest.mark.parametrize("hosts", ["0", "1", "[0-1]"])
@pytest.mark.parametrize(
    ("old", "new"), [("v3-16", "v3-8"), ("v3-8", "v3-16"), ("v3-16", "v3-32"), ("v3-16", None)]
)
def test_a_job_keeps_its_slice_while_the_nodeset_gets_other_slices_or_goes(old, new, hosts, loses_ledger):
    before = CONFIG.replace("v3-16", old)
    after = CONFIG.replace("v3-16", new or old).replace("dynamic_nodes: 2", "dynamic_nodes: 4")
    with World(before, changing=True) as world:
        job = world.running_job(f"lab-tpu-{hosts}", seconds=400)
        machines = world.machines()
        world.rollouts.apply(after if new else re.sub(r"  tpu: .*\n|, tpu(?=])", "", before))
        world.run(65)
        if loses_ledger:
            world.set_ledger()
        world.run(200)
        assert (job.state, job.requeues, world.machines()) == ("running", 0, machines)
        world.promises.settle()
        if new:
            world.running_job("lab-tpu-3")
            assert [machine.machine_type for machine in world.machines()] == [new]
