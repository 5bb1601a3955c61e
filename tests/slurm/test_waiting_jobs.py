"""A job that has not started is never lost for want of a machine, on real Slurm."""

from datetime import datetime, timedelta

import pytest

from shared.nodes import Node
from tests.support.lab import cluster_with, config, tidegate
from tidegate.controller.slurm.client import Slurm, SlurmError
from tidegate.controller.slurm.jobs import Jobs

pytestmark = pytest.mark.slurm
VM = "machine_type: c2-standard-4, zones: us-central1-a"
WRAP = ("--wrap", 'echo "$SLURM_JOB_ID" >> ran')


def states_recorded(lab):
    return {
        line.split()[0] for line in lab.slurm("sacct", "-nPXD", "-S", "now-1hour", "-o", "State").splitlines()
    }


def runs_recorded(lab, job):
    return lab.slurm("sacct", "-nPXD", "-j", job, "-o", "State").split()


def restarts(lab, job):
    return min(map(int, lab.job(job, "RestartCnt").split()), default=0)


def test_every_kind_of_batch_job_waits_out_a_stockout_and_keeps_its_choice_of_requeueing(start_lab):
    lab = start_lab(config("dynamic_nodes: 8"), "--accounting")
    lab.post("/capacity", available=0, message="no c2 left")
    lab.slurm("scontrol", "update", "partitionname=batch", "state=down")
    unwilling = ("sbatch", "--parsable", "--no-requeue", "--exclusive")
    plain = lab.slurm("sbatch", "--parsable", "--exclusive", *WRAP)
    wide = lab.slurm(*unwilling, "-N2", *WRAP)
    array = lab.slurm(*unwilling, "--array=0-1", *WRAP)
    after = lab.slurm(*unwilling, f"--dependency=afterok:{plain}:{wide}:{array}", *WRAP)
    lab.slurm("scontrol", "update", "partitionname=batch", "state=up")
    lab.until(lambda: all(restarts(lab, job) for job in (plain, wide, array)))
    assert "no c2 left" in lab.job(wide, "admin_comment")
    lab.post("/capacity", available=None)
    lab.until(lambda: lab.job(after) == "COMPLETED")
    assert len(ran := (lab.folder / "ran").read_text().split()) == len(set(ran)) == 5
    choices = [set(lab.job(job, "Requeue").split()) for job in (plain, wide, array)]
    assert choices == [{"1"}, {"0"}, {"0"}]
    lab.until(lambda: not lab.machines() and states_recorded(lab) == {"REQUEUED", "COMPLETED"})


def test_a_heterogeneous_job_waits_whole_when_one_component_gets_no_machine(start_lab):
    lab = start_lab(config(), "--accounting")
    lab.post("/capacity", machine_type="n1-standard-4", available=0)
    lines = ["#!/bin/sh", "#SBATCH --no-requeue", "#SBATCH hetjob", "#SBATCH --no-requeue -p gpu", WRAP[1]]
    (lab.folder / "het.sh").write_text("\n".join(lines))
    job = lab.slurm("sbatch", "--parsable", "het.sh")
    lab.until(lambda: restarts(lab, job))
    lab.post("/capacity", machine_type="n1-standard-4", available=None)
    lab.until(lambda: lab.job(job).split() == ["COMPLETED"] * 2)
    assert (lab.job(job, "Requeue").split(), (lab.folder / "ran").read_text().split()) == (["0", "0"], [job])
    lab.until(lambda: states_recorded(lab) == {"REQUEUED", "COMPLETED"})


def test_an_exclusive_job_runs_after_a_stockout_and_again_after_a_preemption_with_no_accounting(start_lab):
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot"))
    lab.post("/capacity", available=0)
    jobs = [lab.submit("--exclusive", choice) for choice in ("--requeue", "--no-requeue")]
    lab.until(lambda: all(restarts(lab, job) for job in jobs))
    lab.post("/capacity", available=None)
    lab.until(lambda: all(lab.has_started(job, restarts(lab, job)) for job in jobs))
    before = restarts(lab, jobs[0])
    lab.finish(jobs[1])
    lab.post("/preempt", name=lab.job(jobs[0], "NodeList"))
    lab.until(lambda: lab.has_started(jobs[0], before + 1))


def test_a_job_whose_machine_never_boots_is_requeued_before_slurm_ends_it(start_lab):
    lab = start_lab(config("dynamic_nodes: 1", "resume_timeout: 20"), "--accounting")
    lab.post("/settings", slurmd_starts=False)
    job = lab.submit("--no-requeue")
    lab.until(lambda: restarts(lab, job))
    assert "did not join" in lab.job(job, "admin_comment")
    lab.post("/settings", slurmd_starts=True)
    lab.until(lambda: lab.job(job) == "RUNNING")
    lab.finish(job)
    lab.until(lambda: states_recorded(lab) == {"REQUEUED", "COMPLETED"})


def test_a_preempted_job_runs_again_only_if_its_owner_allows_that(start_lab):
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot"), "--accounting")
    jobs = [lab.running_job("-c4", choice) for choice in ("--requeue", "--no-requeue")]
    for name in lab.running():
        lab.post("/preempt", name=name)
    lab.until(lambda: lab.has_started(jobs[0], restarts=1))
    lab.finish(jobs[0])

    lab.until(lambda: runs_recorded(lab, jobs[0])[-1:] == ["COMPLETED"])
    assert [runs_recorded(lab, job) for job in jobs] == [["REQUEUED", "COMPLETED"], ["NODE_FAIL"]]


@pytest.mark.parametrize("lost", [(0, 1), (1, 0)])
def test_an_exclusive_job_that_loses_two_machines_runs_again_though_they_are_reported_apart(start_lab, lost):
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot"), "--accounting")
    job = lab.running_job("-N2", "--exclusive")
    lab.until(lambda: runs_recorded(lab, job) == ["RUNNING"])
    first, second = (f"lab-cpu-{number}" for number in lost)
    with lab.frozen(f"slurmd-{second}"):
        lab.post("/preempt", name=first)
        lab.until(lambda: restarts(lab, job) and "powering_down" in lab.node(first))
        lab.post("/preempt", name=second)
        lab.until(lambda: lab.job(job) != "COMPLETING")
    lab.until(lambda: lab.has_started(job, restarts=1))
    lab.finish(job)
    lab.until(lambda: runs_recorded(lab, job)[-1:] == ["COMPLETED"])
    assert len(runs_recorded(lab, job)) == 2


def test_a_job_with_no_kill_outlives_its_second_node(start_lab):
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot"))
    job = lab.running_job("-N2", "--no-kill")
    lab.post("/preempt", name="lab-cpu-1")
    lab.until(lambda: lab.job(job, "NodeList") == "lab-cpu-0")
    lab.finish(job)
    assert not restarts(lab, job)


@pytest.mark.parametrize("command", [("srun", "-N2", "true"), ("salloc", "srun", "true")])
def test_srun_and_salloc_are_told_and_wait_while_the_offers_are_tried_again(start_lab, command):
    lab = start_lab(config())
    lab.post("/capacity", available=0, message="no c2 left")
    waiting = lab.start(*command)
    while "no c2 left" not in (line := waiting.stderr.readline()):
        assert waiting.poll() is None
    assert "It is tried again" in line
    lab.post("/capacity", available=None)
    assert waiting.wait(150) == 0
    lab.until(lambda: not lab.machines() and lab.is_off("lab-cpu-0"))


def test_on_real_timers_a_job_moves_to_another_nodeset_without_the_two_minute_wait(start_lab):
    other = "machine_type: n2-standard-4, zones: us-central1-a, dynamic_nodes: 1, slurm_options: {Weight: 9}"
    lab = start_lab(
        cluster_with(best=f"{VM}, dynamic_nodes: 3", other=other), "--real-timers", "--accounting"
    )
    lab.post("/capacity", machine_type="c2-standard-4", available=0)
    job = lab.submit("--no-requeue")
    lab.until(lambda: lab.job(job, "NodeList") == "lab-other-0")
    assert restarts(lab, job) == 1
    submitted, eligible = (datetime.fromisoformat(lab.job(job, at)) for at in ("SubmitTime", "EligibleTime"))
    assert eligible - submitted < timedelta(minutes=2)


def test_jobs_past_a_limit_are_pending_until_there_is_room_and_any_node_can_be_named(start_lab):
    lab = start_lab(cluster_with(cpu=f"{VM}, dynamic_nodes: 4, limits: {{nodes: 2}}"))
    lab.until(
        lambda: "paused at a limit: the nodeset cpu may have 2 nodes" in lab.node("lab-cpu-3", "Reason")
    )
    first, second = (lab.running_job("--exclusive") for _ in range(2))
    third, named = lab.submit("--exclusive", "--no-requeue"), lab.submit("--exclusive", "-w", "lab-cpu-3")
    lab.let_syncs_pass()
    assert (lab.job(third), lab.job(named), lab.calls("bulkInsert")) == ("PENDING", "PENDING", 2)
    told = tidegate("why", "--job", third, env=lab.env).stdout
    assert "cpu has a limit of 2 nodes, and 2 are in use" in " ".join(told.split())
    lab.finish(first)
    lab.until(lambda: lab.has_started(third))
    lab.finish(second)
    lab.until(lambda: lab.job(named) == "RUNNING")
    assert sorted(lab.running()) == sorted(["lab-cpu-3", lab.job(third, "NodeList")])
    assert lab.slurm("scontrol", "show", "reservation") == "No reservations in the system"


def test_no_job_gets_a_node_that_is_about_to_be_drained(start_lab):
    lab = start_lab(config("dynamic_nodes: 2"))
    busy = lab.running_job("--exclusive")
    with Slurm("lab", lambda command: lab.slurm(*command)).reserved([Node("cpu", 0), Node("cpu", 1)]):
        job = lab.submit()
        lab.let_syncs_pass()
        assert (lab.job(busy), lab.job(job)) == ("RUNNING", "PENDING")
    lab.until(lambda: lab.has_started(job))


def test_the_next_agent_gives_a_job_its_owners_choice_back(start_lab):
    lab = start_lab(config())
    lab.post("/settings", slurmd_starts=False)
    job = lab.submit("--no-requeue")
    lab.until(lab.machines)

    jobs = Jobs("lab", lambda command: f"{lab.slurm(*command)}\n".lstrip())
    with pytest.raises(SlurmError, match="dies"), jobs.requeueable(jobs.on([Node("cpu", 0)]), "why"):
        raise SlurmError("the agent dies here")
    assert lab.job(job, "Requeue") == "1"
    lab.kill("agent")
    lab.until(lambda: (lab.job(job, "Requeue"), lab.job(job, "admin_comment")) == ("0", "why"))


@pytest.mark.parametrize("flags", [(), ("--accounting",)])
def test_a_gpu_job_has_its_gpu_after_a_stockout_and_after_a_preemption(start_lab, flags):
    lab = start_lab(config(), *flags)
    lab.post("/capacity", available=0)
    (runs := lab.folder / "gpus").touch()
    script = 'echo "[$SLURM_GPUS_ON_NODE]" >> gpus; sleep 1000'
    job = lab.slurm("sbatch", "--parsable", "-p", "gpu", "--gres=gpu:1", "--wrap", script)
    lab.until(lambda: restarts(lab, job))
    lab.post("/capacity", available=None)
    lab.until(runs.read_text)
    lab.post("/preempt", name="lab-gpu-0")
    lab.until(lambda: len(runs.read_text().split()) == 2)
    assert runs.read_text().split() == ["[1]", "[1]"]
    assert not flags or "NODE_FAIL" not in states_recorded(lab)
    lab.slurm("scancel", job)
    lab.until(lambda: lab.is_off("lab-gpu-0"))
    assert ":0" in lab.node("lab-gpu-0", "GresUsed")
