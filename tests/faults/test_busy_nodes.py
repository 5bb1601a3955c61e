"""No busy node is deleted. The simulation itself raises at any such delete."""

import pytest

from tests.simulation.world import CONFIG, WITH_STATIC, Losing, Weather
from tidegate.controller.slurm.client import SlurmError

CPU = "lab-cpu-[0-1]"


def second_life(world, nodes=CPU):
    world.running_job(nodes, seconds=5)
    world.until(lambda: not world.machines() and not world.status().nodes)
    return world.running_job(nodes)


def stays(world, job, seconds=700):
    changes = world.calls("bulkInsert", "create", "delete")
    world.run(seconds)
    assert (job.state, job.requeues, world.ids()) == ("running", 0, sorted(set(job.machines)))
    assert world.calls("bulkInsert", "create", "delete") == changes
    assert {node.state for node in world.status().nodes} == {"up"}


@pytest.mark.parametrize("nodes", [CPU, "lab-tpu-[0-1]"])
@pytest.mark.parametrize("order", [1, -1])
def test_every_message_is_delivered_again_after_the_node_was_resumed(world, nodes, order):
    job = second_life(world, nodes)
    for delay, (channel, data) in enumerate(world.published[::order]):
        world.deliver(channel, data, delay)
    stays(world, job)


def test_a_second_resume_names_a_busy_node(world):
    job = world.running_job(CPU)
    world.hook("resume", CPU, [(99, CPU)])
    stays(world, job)


def _timeout(output):
    raise SlurmError("sinfo gave no answer in 60 s")


@pytest.mark.parametrize(
    "garble",
    [_timeout, lambda out: "", lambda out: out[:-5], lambda out: out.partition("\n")[2]],
    ids=["time-out", "empty", "cut in a row", "cut between rows"],
)
def test_sinfo_gives_no_whole_answer_with_50_busy_vms(make_world, log_entries, garble):
    world = make_world(CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 50"))
    job = world.running_job("lab-cpu-[0-49]")
    world.weather.slurm_output = garble
    world.hook("suspend", "lab-cpu-[0-49]")
    stays(world, job, 400)
    assert any(
        e["severity"] == "WARNING" and "sinfo" in e["message"] + e.get("error", "") for e in log_entries()
    )


@pytest.mark.parametrize("hook_is_late", [False, True])
def test_slurm_is_read_as_powered_down_a_second_before_a_resume(world, hook_is_late):
    class SlowReading(Weather):
        job = None

        def hook_delays(self, name):
            return [3 if hook_is_late else 0.05]

        def after_call(self, caller, number, what):
            if what == "sinfo" and not self.job:
                self.job = world.slurm.submit(CPU, seconds=1e6)
                world.time.sleep(2)

    world.running_job(CPU, seconds=5)
    world.until(lambda: not world.machines() and not world.status().nodes)
    world.run(2)
    world.weather = weather = SlowReading()
    world.hook("resume", "lab-cpu-0")  # late, from the earlier life: the agent will power the node down
    world.until(lambda: weather.job and weather.job.state == "running")
    stays(world, weather.job)


@pytest.mark.parametrize("lost", [["firestore"], ["ledger"], ["firestore", "ledger"]], ids=" and ".join)
@pytest.mark.parametrize("nodes", [CPU, "lab-tpu-[0-1]"])
def test_state_is_lost_and_rebuilt(world, nodes, lost):
    job = second_life(world, nodes)
    if "firestore" in lost:
        world.wipe_firestore()
    if "ledger" in lost:
        world.set_ledger()
    stays(world, job)
    assert len(world.status().nodes) == 2
    assert any('"running"' in each.fields["data"] for each in world.documents.read_all("blocks").values())
    world.slurm.end(job)
    world.promises.settle()


def test_a_nodeset_is_removed_while_another_runs_jobs(world):
    job = world.running_job(CPU)
    world.running_job("lab-tpu-[0-1]", seconds=1)
    without = "\n".join(line for line in CONFIG.splitlines() if "kind: tpu" not in line)
    world.reconfigure(without.replace("[cpu, tpu]", "[cpu]"))
    del world.slurm.nodes["lab-tpu-0"], world.slurm.nodes["lab-tpu-1"]
    world.until(lambda: not world.machines("lab-tpu"))
    stays(world, job)


def test_a_busy_node_stays_when_its_nodeset_leaves_the_config_before_it_leaves_slurm(world):
    job = world.running_job(CPU)
    world.reconfigure(CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 0"))
    stays(world, job)
    world.slurm.end(job)
    world.until(lambda: not world.machines())


def test_a_job_ends_on_a_static_node_in_an_exclusive_partition(make_world):
    world = make_world(WITH_STATIC)
    job = world.running_job("lab-one-0", seconds=5)
    world.run(700)
    assert (job.state, world.ids(), world.calls("delete")) == ("done", job.machines, 0)


def test_one_host_of_a_busy_slice_is_suspended_and_resumed_again(world):
    job = world.running_job("lab-tpu-0")
    world.until(lambda: "powering_down" in world.slurm.nodes["lab-tpu-1"].flags)
    world.run(100)
    world.slurm.update("lab-tpu-1", "resume")
    world.slurm.update("lab-tpu-1", "power_up")
    stays(world, job)
    world.slurm.end(job)
    world.promises.settle()


@pytest.mark.parametrize("name", ["suspend", "resume_fail"])
def test_a_stalled_hook_runs_after_its_node_got_a_new_job(world, name):
    job = second_life(world)
    world.hook(name, CPU)
    stays(world, job)


@pytest.mark.parametrize("restored", [False, True], ids=["lost", "restored"])
def test_the_ledger_goes_back_and_a_late_resume_hook_names_a_busy_node(world, restored):
    world.running_job(CPU, seconds=5)
    world.until(lambda: not world.machines())
    backup = world.journal.read() if restored else b""
    job = world.running_job(CPU)
    world.set_ledger(backup)
    world.hook("resume", CPU)
    stays(world, job)


def test_a_restored_ledger_that_remembers_a_loss_does_not_fail_the_nodes_next_job(world):
    job = world.running_job("lab-cpu-0")
    world.lose(world.machines()[0])
    world.until(lambda: b'"lost"' in world.journal.read())
    content = world.journal.read()
    backup = content[: content.index(b"\n", content.index(b'"lost"')) + 1]
    world.until(lambda: job.requeues and job.state == "running")
    world.set_ledger(backup)
    world.start_agent()
    for channel, data in list(world.published):
        if channel == "feedback":
            world.deliver(channel, data, 1)
    world.run(300)
    assert (job.state, job.requeues) == ("running", 1)


def test_a_create_is_very_slow_to_end_but_its_vm_has_joined_and_is_busy(world):
    world.cloud.settings.operation_lag_s = 2_000
    job = world.running_job("lab-cpu-0")
    assert world.compute.creating
    stays(world, job, 2_500)
    assert world.calls("bulkInsert") == 1


def test_a_machine_kept_for_a_later_stamp_outlasts_a_down_that_the_ledger_forgot(world):
    first = world.running_job("lab-cpu-0", seconds=5)
    world.weather = Losing("suspend", "sync")
    node = world.slurm.nodes["lab-cpu-0"]
    world.until(lambda: any(channel == "suspend" for channel, _ in world.published))
    delayed = next(each for each in world.published if each[0] == "suspend")
    world.kill_agent()
    world.set_ledger()
    world.until(lambda: node.state == "idle+powered_down", 4_000)
    job = world.slurm.submit("lab-cpu-0", seconds=1e6)
    world.run(2)
    world.weather = Weather()
    world.start_agent()
    world.run(10)
    world.slurm.register("lab-cpu-0", world.machines()[0])  # its slurmd restarts
    world.until(lambda: job.state == "running")
    world.deliver(*delayed)
    stays(world, job)
    assert job.machines == first.machines


@pytest.mark.parametrize("restart", [False, True], ids=["same agent", "new agent"])
def test_no_machine_is_made_for_a_restored_stamp_that_a_late_down_would_outrank(world, restart):
    world.running_job("lab-cpu-0", seconds=5)
    backup = world.journal.read()
    world.until(lambda: not world.machines() and not world.status().nodes)
    late = next(each for each in world.published if each[0] == "suspend")
    world.weather = Losing("resume", "sync")
    job = world.slurm.submit("lab-cpu-0", seconds=1e6)
    world.run(5)
    world.set_ledger(backup)
    world.wipe_firestore()
    world.weather = Weather()
    if restart:
        world.start_agent()
    world.until(lambda: job.state == "running", 100)
    world.deliver(*late)
    stays(world, job)


def test_a_stray_from_an_old_resume_is_not_kept_though_the_ledger_and_firestore_forgot_its_down(world):
    world.running_job("lab-cpu-0", seconds=5)
    world.until(lambda: not world.machines() and not world.status().nodes)
    old = dict(reversed(world.published))
    world.weather = Losing("sync")
    world.set_ledger()
    world.wipe_firestore()
    world.deliver("resume", old["resume"])
    (stray,) = world.time.run(60, world.ids) and world.ids()
    job = world.running_job("lab-cpu-0")
    world.wipe_firestore()
    world.deliver("suspend", old["suspend"])
    world.weather = Weather()
    stays(world, job)
    assert job.machines != [stray]


def test_a_node_that_comes_back_and_gets_a_job_just_before_its_recovery_keeps_the_job(world):
    class Slow(Weather):
        boot_seconds = 1e6

        def before_call(self, caller, number, what):
            if what == "scontrol" and node.base == "down":
                world.slurm.register(node.name, world.machines()[0])
                jobs.append(world.slurm.submit(node.name, seconds=60))
                world.time.sleep(5)

    node, jobs = world.slurm.nodes["lab-cpu-0"], []
    world.weather = Slow()
    world.slurm.update(node.name, "power_up")
    world.until(world.ids)
    world.kill_agent()  # or it would act before Slurm's own ResumeTimeout
    world.until(lambda: node.base == "down")
    world.start_agent()
    world.until(lambda: jobs and jobs[0].state == "done")
    assert not jobs[0].requeues
    world.promises.settle()


def test_an_audit_entry_about_a_machine_that_still_runs_does_nothing(world):
    job = world.running_job("lab-cpu-0")
    world.deliver(
        "instance-lost", b'{"protoPayload": {"resourceName": "projects/p/zones/z/instances/lab-cpu-0"}}'
    )
    stays(world, job)


@pytest.mark.parametrize("trouble", ["lagging list", "unreachable zone", "failed page"])
def test_a_listing_that_misses_a_busy_machine_proves_nothing(world, trouble):
    job = world.running_job(CPU)
    settings = world.cloud.settings
    if trouble == "lagging list":
        settings.list_lag_s = 5_000
    elif trouble == "unreachable zone":
        settings.unreachable_zones = ["us-central1-a"]
    else:
        world.refuse(method="aggregatedList", times=10_000)
        world.refuse(method="list", times=10_000)
        world.refuse(method="get", times=10_000)
    stays(world, job)


def test_losing_a_machine_that_slurm_was_never_given_spares_the_job(world):
    job = world.running_job("lab-cpu-0", seconds=400)
    (first,) = world.machines()
    world.cloud.settings.unreachable_zones = [first.zone]
    world.wipe_firestore()
    world.set_ledger()
    world.until(lambda: [node.state for node in world.status().nodes] == ["up"] and world.machines()[1:], 90)
    world.run(5)
    world.lose(world.machines()[1], "host_error", audit=True)
    world.until(lambda: job.state == "done", 500)
    assert job.requeues == 0
