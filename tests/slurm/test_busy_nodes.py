"""Busy nodes and admins' drains stay, on real Slurm."""

import shutil

import pytest

from tests.support.lab import config

pytestmark = pytest.mark.slurm


def test_busy_nodes_outlast_late_hooks_replays_and_the_loss_of_all_state(start_lab):
    lab = start_lab(config("dynamic_nodes: 2"))
    lab.finish(lab.running_job("-N2"))
    lab.until(lambda: not lab.states())
    backup = lab.ledger.read_bytes()
    job = lab.running_job("-N2")
    before, deletes = lab.running(), lab.calls("delete")
    faults = [
        lambda: lab.hook("suspend", "lab-cpu-[0-1]"),
        lambda: lab.hook("resume_fail", "lab-cpu-0"),
        lambda: lab.post("/delivery", mode="replay"),
        lambda: lab.post("/wipe"),
        lambda: (lab.ledger.write_bytes(backup), lab.hook("resume", "lab-cpu-0")),
        lambda: (lab.ledger.unlink(), lab.hook("resume", "lab-cpu-1")),
        lambda: (lab.ledger.unlink(), lab.post("/wipe"), lab.post("/cleanup")),
    ]
    for fault in faults:
        fault()
        lab.let_syncs_pass(2)
        lab.until(lambda: lab.states() == dict.fromkeys(before, "up"))
        assert (lab.running(), lab.calls("delete"), lab.job(job)) == (before, deletes, "RUNNING")
    lab.finish(job)
    lab.until(lambda: not lab.machines())
    assert lab.calls("bulkInsert") == 2


def test_nothing_is_deleted_while_slurmctld_does_not_answer(start_lab):
    lab = start_lab(config())
    job = lab.running_job("-N2")
    before = lab.running()
    with lab.frozen("slurmctld"):
        lab.hook("suspend", "lab-cpu-[0-3]")
        lab.until(lambda: any("could not be read" in entry["message"] for entry in lab.log("agent")))
        lab.post("/cleanup")
    lab.let_syncs_pass()
    assert lab.running() == before
    lab.finish(job)


def test_a_node_that_is_draining_or_in_its_epilog_stays_until_slurm_suspends_it(start_lab):
    lab = start_lab(config("dynamic_nodes: 1"))
    epilog, release = lab.slurm_dir / "epilog", lab.slurm_dir / "release"
    epilog.write_text(f"#!/bin/sh\nuntil [ -e {release} ]; do /bin/sleep 0.2; done\n")
    epilog.chmod(0o755)
    with (lab.slurm_dir / "slurm.conf").open("a") as conf:
        conf.write(f"Epilog={epilog}\n")
    job = lab.running_job()
    before = lab.running()
    lab.slurm("scontrol", "update", "nodename=lab-cpu-0", "state=drain", "reason=bad disk")
    lab.let_syncs_pass()
    (lab.folder / f"end-{job}").touch()
    lab.until(lambda: "completing" in lab.node("lab-cpu-0"))
    lab.let_syncs_pass()
    assert lab.running() == before
    release.touch()
    lab.until(lambda: not lab.machines() and not lab.states())
    lab.let_syncs_pass(2)
    assert ("drain" in lab.node("lab-cpu-0"), lab.node("lab-cpu-0", "Reason")) == (True, "bad disk")


@pytest.mark.parametrize("ending", ["exclusive", "preempted"])
def test_an_admins_drain_is_put_back_when_a_power_down_clears_it(start_lab, ending):
    lab = start_lab(config("dynamic_nodes: 1", f"exclusive: {ending == 'exclusive'}"))
    job = lab.running_job()
    reason = 'fan "2" | state=x'
    lab.slurm("scontrol", "update", "nodename=lab-cpu-0", "state=drain", f"reason={reason}")
    lab.until(lambda: b"state=x" in lab.ledger.read_bytes())
    lab.finish(job) if ending == "exclusive" else lab.post("/preempt", name="lab-cpu-0")
    lab.until(lambda: not lab.machines() and not lab.states())
    lab.let_syncs_pass()
    assert ("drain" in lab.node("lab-cpu-0"), lab.node("lab-cpu-0", "Reason")) == (True, reason)
    lab.slurm("scontrol", "update", "nodename=lab-cpu-0", "state=resume")
    lab.until(lambda: lab.job(job) == "RUNNING") if ending == "preempted" else lab.running_job()


def test_a_busy_tpu_slice_stays_when_one_host_is_suspended_and_resumed(start_lab):
    lab = start_lab(config())
    job = lab.running_job("-p", "mixed", "-w", "lab-v6e-0")
    before = lab.running()
    lab.until(lambda: "powering_down" in lab.node("lab-v6e-3"))
    lab.slurm("scontrol", "update", "nodename=lab-v6e-3", "state=resume")
    lab.slurm("scontrol", "update", "nodename=lab-v6e-3", "state=power_up")
    lab.until(lambda: "powered_down" not in lab.node("lab-v6e-3"))
    lab.let_syncs_pass()
    assert (lab.running(), lab.job(job)) == (before, "RUNNING")
    lab.slurm("scontrol", "update", "nodename=lab-v6e-3", "state=power_down_force")
    lab.finish(job)
    lab.until(lambda: not lab.machines() and all(lab.is_off(f"lab-v6e-{n}") for n in range(4)))


def test_with_two_vms_for_one_node_the_job_ends_first_and_then_both_go(start_lab):
    lab = start_lab(config("dynamic_nodes: 1", "suspend_time: 600"))
    job = lab.running_job()
    (vm,) = lab.machines()
    lab.post("/wipe")
    lab.post("/machines", name=vm["name"], zone="us-central1-b", labels=vm["labels"])
    lab.until(lambda: "power_down" in lab.node("lab-cpu-0"))
    lab.let_syncs_pass()
    assert (len(lab.machines()), lab.job(job)) == (2, "RUNNING")
    lab.finish(job)
    lab.until(lambda: not lab.machines() and lab.is_off("lab-cpu-0"))


def test_the_vm_goes_when_slurmctld_is_killed_and_forgets_the_resume(start_lab):
    lab = start_lab(config())
    lab.post("/settings", slurmd_starts=False)
    state, earlier = lab.slurm_dir / "state", lab.folder / "earlier"
    lab.slurm("scontrol", "update", "nodename=lab-gpu-0", "comment=save")
    lab.until((state / "node_state").exists)
    with lab.frozen("slurmctld"):
        shutil.copytree(state, earlier)
    lab.slurm("scontrol", "update", "nodename=lab-cpu-0", "state=power_up")
    lab.until(lab.running)
    with lab.frozen("slurmctld"):
        shutil.copytree(earlier, state, dirs_exist_ok=True)
        lab.kill("slurmctld")
    lab.until(lambda: not lab.machines() and lab.is_off("lab-cpu-0"))


def test_a_job_runs_though_the_agent_and_slurmctld_are_killed_as_its_nodes_boot(start_lab):
    lab = start_lab(config())
    lab.post("/settings", create_s=3, slurmd_starts=False)
    job = lab.submit("-N2")
    lab.until(lab.machines)
    lab.kill("agent")
    # Slurm itself loses what it has not saved.
    saved = lab.slurm_dir / "state"
    lab.slurm("scontrol", "update", "nodename=lab-gpu-0", "comment=save")
    lab.slurm("scontrol", "update", f"jobid={job}", "comment=save")
    lab.until(lambda: all(b"save" in _read(saved / name) for name in ("node_state", "job_state")))
    lab.kill("slurmctld")
    lab.post("/settings", slurmd_starts=True)
    lab.until(lambda: lab.has_started(job))
    lab.kill("agent")
    lab.finish(job)
    lab.until(lambda: not lab.machines())
    assert lab.calls("bulkInsert") == 1


def _read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
