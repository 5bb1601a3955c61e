"""Our PrologSlurmctld and EpilogSlurmctld, alone and beside a site's own, on real Slurm."""

import re

import pytest

from tests.support.lab import config

pytestmark = pytest.mark.slurm
thorough = pytest.mark.thorough

# It notes its run, waits while it is told to, and fails once if it is told to.
SITES = """#!/bin/sh
cd '{folder}'
tr '\\0' '\\n' </proc/$$/environ >"$SLURM_SCRIPT_CONTEXT.env"
echo "$SLURM_JOB_ID" >>"$SLURM_SCRIPT_CONTEXT"
while [ -e "hold-$SLURM_SCRIPT_CONTEXT" ]; do sleep 0.1; done
! rm "fail-$SLURM_SCRIPT_CONTEXT"
"""


def site_with(start_lab, *lines, flags=()):
    """A change of the cluster's size has Slurm's files written and loaded again."""
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot", "suspend_time: 300"), *flags)
    (script := lab.slurm_dir / "sites").write_text(SITES.format(folder=lab.folder))
    script.chmod(0o755)
    conf = lab.slurm_dir / "slurm.conf"
    conf.write_text("".join(f"{line.format(script)}\n" for line in lines) + conf.read_text())
    marker = lab.slurm_dir / ".tidegate-loaded.json"
    loaded = marker.read_text()
    lab.config.write_text(lab.config.read_text().replace("dynamic_nodes: 2", "dynamic_nodes: 3"))
    lab.until(lambda: marker.read_text() != loaded and lab.is_off("lab-cpu-2"))
    return lab


def prologs(lab):
    """The jobs whose prologs wait."""
    return sorted(path.name.partition(".")[0] for path in (lab.ledger.parent / "starts").glob("*.*"))


def booting_job(lab, *words):
    lab.post("/settings", slurmd_starts=False)
    job = lab.submit(*words)
    lab.until(lambda: job in prologs(lab) and lab.running())
    return job


def was_started_by_its_prolog(lab, job):
    """And not by Slurm's periodic check."""
    log = (lab.folder / "logs" / "slurmctld.log").read_text()
    return bool(re.search(rf"prolog_running_decr: Configuration for JobId=({job}\b|\S+\({job}\))", log))


def runs_of(lab, context):
    path = lab.folder / f"{context}_slurmctld"
    return path.read_text().split() if path.exists() else []


def preempted_exclusive_job(lab):
    """With its states in `sacct`, once it runs again."""
    job = lab.running_job("--exclusive")

    def recorded():
        return lab.slurm("sacct", "-nPXD", "-j", job, "-o", "State").split()

    lab.until(lambda: recorded() == ["RUNNING"])
    lab.post("/preempt", name=lab.job(job, "NodeList"))
    lab.until(lambda: lab.has_started(job, restarts=1) and recorded()[-1] == "RUNNING")
    return job, recorded()


def test_a_job_starts_when_its_nodes_join_and_the_sites_scripts_run_once_as_before(start_lab):
    lab = site_with(start_lab, "PrologSlurmctld={}", "EpilogSlurmctld={}")
    job = booting_job(lab, "-N2")
    lab.until(lambda: runs_of(lab, "prolog"))
    lab.post("/settings", slurmd_starts=True)
    lab.until(lambda: lab.has_started(job))
    # Where Slurm runs both at once, the site's has ended, and the periodic check may come first.
    assert was_started_by_its_prolog(lab, job) or "PrologSlurmctld[1]" in lab.slurm(
        "scontrol", "show", "config"
    )
    lab.finish(job)
    lab.until(lambda: runs_of(lab, "epilog"))
    for context in ("prolog", "epilog"):
        assert runs_of(lab, context) == [job]
        given = (lab.folder / f"{context}_slurmctld.env").read_text().splitlines()
        assert f"SLURM_JOB_ID={job}" in given and all(each.startswith("SLURM_") for each in given)

    (hold := lab.folder / "hold-prolog_slurmctld").touch()
    (lab.folder / "fail-prolog_slurmctld").touch()
    second = lab.submit()
    lab.until(lambda: second in runs_of(lab, "prolog"))
    lab.let_syncs_pass(2)
    assert lab.job(second) == "CONFIGURING"
    hold.unlink()
    lab.until(lambda: lab.job(second, "RestartCnt") == "1")
    assert not lab.has_started(second)


def test_a_preempted_exclusive_job_is_requeued_whole_beside_the_sites_epilog(start_lab):
    lab = site_with(start_lab, "EpilogSlurmctld={}", flags=["--accounting"])
    job, recorded = preempted_exclusive_job(lab)
    assert (recorded, runs_of(lab, "epilog")) == (["REQUEUED", "RUNNING"], [job])


@thorough
def test_arrays_and_heterogeneous_jobs_are_started_by_their_prologs(start_lab):
    lab = site_with(start_lab)
    (lab.folder / "het.sh").write_text("#!/bin/sh\n#SBATCH -c4\n#SBATCH hetjob\n#SBATCH -p gpu\ntrue\n")
    het = lab.slurm("sbatch", "--parsable", "het.sh")
    array = lab.slurm("sbatch", "--parsable", "--array=0-1", "-c4", "--wrap", "true")
    lab.until(lambda: [lab.job(job).split() for job in (het, array)] == [["COMPLETED"] * 2] * 2)
    ids = lab.slurm("squeue", "-h", "--states=all", "-O", "JobID:").split()
    assert [was_started_by_its_prolog(lab, id_) for id_ in ids] == [True] * 4
    lab.until(lambda: not prologs(lab))


@thorough
def test_a_waiting_job_can_be_cancelled_or_requeued_and_outlives_a_restart_of_slurmctld(start_lab):
    lab = site_with(start_lab)
    cancelled, requeued, kept = (booting_job(lab) for _ in range(3))
    lab.slurm("scancel", cancelled)
    lab.slurm("scontrol", "requeue", requeued)
    lab.until(lambda: lab.job(cancelled) == "CANCELLED" and cancelled not in prologs(lab))
    lab.until(lambda: lab.job(requeued, "RestartCnt") == "1" and requeued in prologs(lab))
    lab.slurm("scontrol", "reconfigure")
    pid = lab.pid("slurmctld")
    lab.slurm("scontrol", "shutdown", "slurmctld")
    lab.until(lambda: lab.pid("slurmctld") != pid)
    lab.post("/settings", slurmd_starts=True)
    lab.until(lambda: lab.has_started(kept) and lab.has_started(requeued, restarts=1))
    lab.until(lambda: not prologs(lab))


@thorough
def test_the_prolog_ends_before_slurm_would_fail_its_job(start_lab):
    lab = site_with(start_lab, "PrologEpilogTimeout=8")
    job = booting_job(lab, "--no-requeue")
    lab.until(lambda: not prologs(lab))
    lab.let_syncs_pass(2)
    assert lab.job(job) == "CONFIGURING"


@thorough
def test_jobs_start_though_the_agent_dies_or_hangs(start_lab):
    lab = site_with(start_lab)
    first = booting_job(lab)
    lab.kill("agent")
    lab.post("/settings", slurmd_starts=True)
    lab.until(lambda: lab.has_started(first))
    with lab.frozen("agent"):
        lab.running_job("-w", lab.job(first, "NodeList"))
    assert lab.job(first, "RestartCnt") == "0"


@thorough
def test_a_controller_that_was_not_installed_again_keeps_every_run_of_a_preempted_job(start_lab):
    lab = start_lab(config("dynamic_nodes: 2, provisioning: spot"), "--accounting")
    (lab.slurm_dir / "tidegate-waits").unlink()
    _, recorded = preempted_exclusive_job(lab)
    assert len(recorded) == 2
