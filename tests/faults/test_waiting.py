"""Jobs that have not started stay in the queue, and nodes that Slurm takes out come back."""

import pytest

from tests.simulation.scheduler import Killed
from tests.simulation.world import Losing, Weather, config
from tidegate.controller.slurm.client import SlurmError


def out_of_stock(world, available=0):
    for zone in ("us-central1-a", "us-central1-b"):
        world.limit(zone=zone, available=available)


@pytest.mark.parametrize("trouble", ["stockout", "quota", "no boot", "slow create"])
def test_a_job_with_no_requeue_waits(world, trouble):
    settings = world.cloud.settings
    out_of_stock(world, 0 if trouble == "stockout" else None)
    if trouble == "quota":
        world.refuse(method="bulkInsert", status=403, reason="quotaExceeded", times=4)
    settings.slurmd_starts, settings.create_s = trouble != "no boot", 400 if trouble == "slow create" else 1
    job = world.slurm.submit("lab-cpu-[0-1]", requeue=False)
    world.until(lambda: job.requeues)
    settings.slurmd_starts, settings.create_s = True, 1
    out_of_stock(world, None)
    world.promises.settle()
    assert (job.state, job.node_failures, job.requeue) == ("done", 0, False)


@pytest.mark.parametrize("when", ["requeue=1", "requeue", "state=power_down_force"])
def test_an_agent_that_dies_in_a_requeue_loses_neither_the_job_nor_its_owners_choice(world, when):
    class Dying(Weather):
        def after_call(self, caller, number, what):
            if what == "scontrol" and when in world.slurm.commands[-1]:
                world.weather = Weather()
                world.kill_agent()
                raise Killed

    out_of_stock(world)
    world.weather, job = Dying(), world.slurm.submit("lab-cpu-0", requeue=False)
    world.until(lambda: not world.agent)
    assert job.requeue
    world.set_ledger()
    world.start_agent()
    out_of_stock(world, None)
    world.promises.settle()
    assert (job.state, job.node_failures, job.requeue) == ("done", 0, False)


def test_a_job_that_comes_just_before_a_cool_downs_drain_is_not_ended_by_it(world):
    class Racing(Weather):
        def before_call(self, caller, number, what):
            if what == "scontrol" and first.requeues and not late:
                late.append(world.slurm.submit("lab-cpu-2", requeue=False))
                world.slurm.tick()

    out_of_stock(world)
    late, first = [], world.slurm.submit("lab-cpu-0")
    world.weather = Racing()
    world.until(lambda: late and late[0].requeues)
    assert not late[0].node_failures and not world.slurm.reservations


def test_an_srun_waits_through_a_stockout_and_runs(world):
    out_of_stock(world)
    job = world.slurm.submit("lab-cpu-[0-1]", batch=False)
    world.run(100)
    assert job.state == "configuring" and len(job.told) >= 3
    out_of_stock(world, None)
    world.until(lambda: job.state == "running", 45)


def test_an_srun_ends_only_at_resume_timeout_and_is_told_why(world):
    out_of_stock(world)
    began, job = world.time.now, world.slurm.submit("lab-cpu-0", batch=False)
    world.until(lambda: job.state == "node_fail")
    timeout = world.cluster.resume_timeout("cpu")
    assert 0.85 * timeout < world.time.now - began < timeout
    assert "us-central1-b" in job.told[-1] and "tried again" not in job.told[-1]
    world.promises.settle()


def test_a_static_node_that_stops_responding_is_replaced_and_its_console_is_saved(make_world):
    world = make_world(config(cpu="static_nodes: 1"))
    node = world.slurm.nodes["lab-cpu-0"]
    world.until(lambda: node.state == "idle")
    world.run(15)
    first = world.ids()
    world.slurm.update(node.name, "down", "Not responding")
    world.until(lambda: node.state == "idle" and world.ids() != first)
    assert [path.name.partition(".")[0] for path in (world.state_dir / "consoles").iterdir()] == [node.name]


def test_faults_pause_a_nodeset_only_if_they_come_in_a_row(world):
    node, pauses = world.slurm.nodes["lab-cpu-0"], []
    for faulty in (True, True, False, True, True, True):
        job = world.running_job(node.name, seconds=30)
        world.run(15)
        if faulty:
            world.slurm.fault(node, "Epilog error")
        world.until(lambda job=job: job.state == "done" and not world.machines())
        pauses.append(world.status().nodesets[0].paused_for)
    assert pauses == [None] * 5 + ["Epilog error"]


def test_an_admins_drain_of_a_node_that_is_to_power_down_after_its_job_stays(world):
    node, job = world.slurm.nodes["lab-one-0"], world.running_job("lab-one-0", seconds=60)
    assert "power_down" in node.flags
    world.promises.drain(node.name, "bad disk")
    world.promises.settle()
    assert (job.state, node.reason, "drain" in node.flags) == ("done", "bad disk", True)


def test_a_node_that_dies_while_it_waits_for_an_admins_power_down_comes_back(world):
    job = world.running_job("lab-cpu-0")
    world.slurm.update("lab-cpu-0", "power_down_asap", "new")
    world.weather = Losing("feedback")
    world.lose(world.machines()[0])
    world.until(lambda: job.requeues)
    world.weather = Losing()
    world.until(lambda: job.state == "running")


def test_an_admins_power_down_does_not_become_a_drain_when_slurm_refuses_an_update(world):
    job, refused = world.running_job("lab-cpu-0"), []
    world.slurm.update("lab-cpu-0", "power_down_asap", "new")

    def refuse(caller, _, what):
        if what == "squeue" and len(refused) < 3:
            refused.append(what)
            raise SlurmError("Unable to contact slurm controller")

    world.weather.before_call = refuse
    world.lose(world.machines()[0])
    world.until(lambda: job.requeues and job.state == "running")


def test_a_slow_slurm_does_not_turn_a_cool_downs_drain_on_a_new_job(world):
    world.limit(available=0)
    jobs = [world.slurm.submit("lab-cpu-0")]

    def stall(caller, _, what):
        if what == "scontrol" and world.slurm.reservations and len(jobs) == 1:
            jobs.append(world.slurm.submit("lab-cpu-[1-2]", 1))
            world.time.sleep(90)

    world.weather.before_call = stall
    world.run(200)
    assert len(jobs) == 2 and not any(job.node_failures for job in jobs)
