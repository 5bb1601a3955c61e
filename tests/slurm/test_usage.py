"""`usage` after jobs that the agent never saw, on real Slurm with a real slurmdbd."""

import json

import pytest

from tests.support.lab import cluster_with, tidegate
from tidegate.controller.usage import job_log

pytestmark = pytest.mark.slurm
NODESET = "machine_type: c2-standard-4, zones: us-central1-a, dynamic_nodes: 1"
CONFIG = cluster_with(cpu=NODESET).replace("default: true", "default: true, suspend_time: 3600")


def _report(lab):
    done = tidegate("usage", "--by=job", "--json", env=lab.env)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    seconds = {row["job"]: row["busy_hours"] * 3_600 for row in report["rows"] if row["job"]}
    return seconds, report["total"]["unknown_hours"] * 3_600, done.stderr


@pytest.mark.parametrize("accounting", [True, False], ids=["with accounting", "without"])
def test_a_job_that_the_agent_never_saw_comes_from_sacct_or_is_unknown(start_lab, accounting):
    lab = start_lab(CONFIG, *["--accounting"] * accounting)
    with (lab.slurm_dir / "slurm.conf").open("a") as file:
        file.write("MinJobAge=2\n")
    pid = lab.pid("slurmctld")
    lab.slurm("scontrol", "shutdown", "slurmctld")
    lab.until(lambda: lab.pid("slurmctld") != pid)
    lab.until(lambda: "UP" in lab.slurm("scontrol", "ping", check=False))
    lab.post("/settings", create_s=3)  # Slurm moves a job's start when its node has booted
    seen = lab.running_job()
    # Slurm counts whole seconds, so a shorter job could have no time at all.
    lab.until(lambda: any(job.end >= job.start + 2 for job in job_log.running(lab.ledger.parent)))
    with lab.frozen("agent"):
        (lab.folder / f"end-{seen}").touch()
        unseen = lab.slurm("sbatch", "--parsable", "--wait", "--wrap", "sleep 3")
        lab.until(lambda: not lab.job(unseen))
        answers = [_report(lab)]
    lab.let_syncs_pass()
    answers.append(_report(lab))
    for path in (lab.ledger.parent / "history").glob("jobs-*"):
        path.unlink()
    answers.append(_report(lab))
    for busy, unknown, note in answers:
        if accounting:
            assert (busy.keys(), unknown) == ({int(seen), int(unseen)}, 0)
            assert busy[int(unseen)] >= 2.9
        else:
            assert int(unseen) not in busy and unknown >= 3 and "no accounting database" in note
