"""What `tidegate local` offers around real Slurm: real timers, accounting, and word of a slurmd that exits."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

from tests.support.lab import config, tidegate
from tidegate.cli.commands import local
from tidegate.errors import Refusal
from tidegate.local import slurm

pytestmark = pytest.mark.slurm


@pytest.mark.parametrize(
    ("flags", "requeue_wait", "suspend_time"), [([], 5, 2), (["--real-timers"], 120, 300)]
)
def test_timers_are_short_unless_real_ones_are_asked_for(start_lab, flags, requeue_wait, suspend_time):
    lab = start_lab(config(), *flags)
    shown = lab.slurm("scontrol", "show", "config")
    for shortcut in ("power_save_interval", "sched_interval"):
        assert (shortcut in shown) == (not flags)
    assert re.search("RebootProgram += /bin/true\n", shown)
    partitions = (lab.slurm_dir / "cloud.conf").read_text()
    assert re.search(f"PartitionName=batch .*SuspendTime={suspend_time} ", partitions)
    assert re.search("PartitionName=both .*SuspendTime=1 ", partitions)

    job = lab.running_job()
    before = int(time.time())
    lab.slurm("scontrol", "requeue", job)
    lab.env["SLURM_TIME_FORMAT"] = "%s"
    lab.until(lambda: lab.job(job) == "PENDING" or lab.has_started(job, restarts=1))
    assert requeue_wait <= int(lab.job(job, "EligibleTime")) - before < requeue_wait + 60

    lab.post("/capacity", machine_type="n1-standard-4", available=0)
    before = time.time()
    lab.slurm("scontrol", "update", "nodename=lab-gpu-0", "state=power_up")
    lab.until(lambda: any(each["last_failure"] for each in lab.status()["nodesets"]))
    ends = max(each["cool_down_until"] or 0 for each in lab.status()["nodesets"])
    assert (ends > before + 100) == bool(flags)


def test_two_clusters_keep_their_own_accounts_and_leave_nothing_running(start_lab):
    labs = {name: start_lab(config(), "--accounting") for name in ("first", "second")}
    for name, lab in labs.items():
        lab.slurm("srun", "--job-name", name, "true")
    for name, lab in labs.items():
        sacct = ["sacct", "-nPX", "--format=JobName,State,NodeList"]
        lab.until(lambda: lab.slurm(*sacct) == f"{name}|COMPLETED|lab-cpu-0")  # noqa: B023
        pids = [lab.pid("mariadbd"), lab.pid("slurmdbd")]
        lab.process.terminate()
        assert lab.process.wait(60) == 0
        assert not any(path.exists() for path in (lab.slurm_dir, *(Path(f"/proc/{pid}") for pid in pids)))


def test_accounting_is_refused_without_real_slurm(tmp_path):
    (tmp_path / "cluster.yaml").write_text(config())
    done = tidegate("local", "--dir", tmp_path, "--slurm", "none", "--accounting", cwd=tmp_path)
    assert done.returncode == 1 and "cannot go with --slurm none" in done.stderr


def test_accounting_names_the_programs_that_are_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "search_path", lambda: str(tmp_path))
    with pytest.raises(Refusal, match=r"slurmctld, .*slurmdbd, .*mariadbd, .* not found"):
        local.local(tmp_path, with_accounting=True)


def test_a_slurmd_that_exits_is_reported_once_and_one_whose_machine_went_is_not(start_lab):
    lab = start_lab(config("static_nodes: 1"))
    lab.slurm("srun", "-p", "gpu", "true")
    lab.until(lambda: lab.is_off("lab-gpu-0") and lab.node("lab-cpu-0") == "idle+cloud")
    os.kill(lab.pid("slurmd-lab-cpu-0"), signal.SIGTERM)
    lab.until(lambda: "Slurmd shutdown completing" in lab.stderr.read_text())
    lab.let_syncs_pass()
    assert re.findall(r"slurmd of (\S+) exited", lab.stderr.read_text()) == ["lab-cpu-0"]
