"""Fallbacks, cool-downs, queues, whole slices and external nodes, on real Slurm."""

import pytest

from tests.support.lab import cluster_with

pytestmark = pytest.mark.slurm
NODE_NAMES = ("sh", "-c", "echo $SLURMD_NODENAME")
VM = "machine_type: c2-standard-4, zones: [us-central1-a, us-central1-b]"
SLICES = "kind: tpu, accelerator_type: v6e-16, runtime_version: r, zones: us-central1-b, dynamic_nodes: 8"


def test_a_job_whose_first_zone_and_type_are_out_runs_with_no_requeue(start_lab):
    lab = start_lab(cluster_with(cpu=f"{VM}, dynamic_nodes: 2, fallbacks: [{{machine_type: n2-standard-4}}]"))
    lab.post("/capacity", zone="us-central1-a", available=0)
    lab.post("/capacity", machine_type="c2-standard-4", available=1)
    job = lab.running_job("-N2")
    assert lab.job(job, "RestartCnt") == "0"
    assert [(m["machine_type"], m["zone"]) for m in lab.machines()] == [
        ("n2-standard-4", "us-central1-b")
    ] * 2


def test_a_job_moves_to_another_nodeset_and_the_first_comes_back_unaided(start_lab):
    lab = start_lab(
        cluster_with(
            "cool_down: 20",
            best=f"{VM}, dynamic_nodes: 3",
            other="machine_type: n2-standard-4, zones: us-central1-a, dynamic_nodes: 1",
        )
    )
    lab.slurm(
        "scontrol", "update", "nodename=lab-other-0", "state=drain", "reason=so that best is tried first"
    )
    busy = lab.running_job("--exclusive")
    before = lab.running()
    lab.post("/capacity", machine_type="c2-standard-4", available=0, message="no c2 left")
    moved = lab.submit("--exclusive")
    lab.until(lambda: "drain" in lab.node("lab-best-2"))
    lab.slurm("scontrol", "update", "nodename=lab-other-0", "state=idle")
    assert "no c2 left" in lab.node("lab-best-2", "Reason") and lab.status()["nodesets"][0]["cool_down_until"]
    lab.until(lambda: lab.job(moved) == "RUNNING")
    assert (lab.job(moved, "NodeList"), lab.job(moved, "RestartCnt")) == ("lab-other-0", "1")
    assert (lab.node("lab-best-0"), lab.job(busy)) == ("allocated+cloud", "RUNNING")
    assert before.items() < lab.running().items()
    lab.post("/capacity", machine_type="c2-standard-4", available=None)
    lab.until(lambda: lab.is_off("lab-best-1") and lab.is_off("lab-best-2"))
    assert lab.slurm("srun", "--exclusive", *NODE_NAMES) in ("lab-best-1", "lab-best-2")


def test_a_flex_start_job_queues_for_its_time_limit_and_is_withdrawn_or_runs_alone(start_lab):
    lab = start_lab(cluster_with(flex=f"{VM}, dynamic_nodes: 1, provisioning: flex_start"))
    assert "ResumeTimeout=22200" in (lab.slurm_dir / "cloud.conf").read_text()
    lab.post("/capacity", available=0)
    job = lab.submit("--time=1-02:03")
    lab.until(lambda: lab.states() == {"lab-flex-0": "queued"})
    (request,) = [each["body"] for each in lab.exchanges() if each["path"].endswith("/resizeRequests")]
    assert request["requestedRunDuration"] == {"seconds": str((26 * 60 + 3) * 60 + 600)}
    lab.slurm("scancel", job)
    lab.until(lambda: lab.is_off("lab-flex-0"))
    lab.post("/cleanup")
    assert (lab.calls("cancel"), lab.get("/resources")) == (1, [])

    jobs = [lab.start("srun", "--cpus-per-task=4", "true") for _ in range(2)]
    lab.until(lambda: lab.states() == {"lab-flex-0": "queued"})
    lab.post("/capacity", available=None)
    lab.until(lambda: [each.poll() for each in jobs] == [0, 0] and not lab.machines())
    assert lab.calls("deleteInstances") == 2


def test_a_job_gets_whole_slices(start_lab):
    lab = start_lab(cluster_with(v6e=SLICES))
    first, second = ([f"lab-v6e-{n}" for n in range(start, start + 4)] for start in (0, 4))
    lab.slurm("scontrol", "update", "nodename=lab-v6e-1", "state=drain", "reason=mine")
    assert sorted(lab.slurm("srun", "-N4", *NODE_NAMES).split()) == second
    lab.slurm("scontrol", "update", "nodename=lab-v6e-1", "state=idle")
    assert sorted(lab.slurm("srun", "-N8", *NODE_NAMES).split()) == first + second
    jobs = [lab.submit(*options) for options in ((), ("-N2", "-n2"))]
    lab.until(lambda: all(map(lab.has_started, jobs)))
    assert sorted(lab.job(job, "NodeList") for job in jobs) == ["lab-v6e-[0-3]", "lab-v6e-[4-7]"]
    addresses = [
        address for m in sorted(lab.machines(), key=lambda m: m["name"]) for address in m["addresses"]
    ]
    assert [node["address"] for node in lab.status()["nodes"]] == addresses


def test_an_external_node_joins_by_its_feature_and_is_never_powered_down(start_lab):
    lab = start_lab(cluster_with(cpu=f"{VM}, dynamic_nodes: 1", own="kind: external, feature: onprem"))
    lab.start("slurmd", "-D", "-Z", "-N", "lab-own-0", "--conf", "Feature=onprem")
    lab.until(lambda: lab.node("lab-own-0").startswith("idle"))
    assert lab.slurm("srun", "--constraint=onprem", *NODE_NAMES) == "lab-own-0"
    # A cloud node's whole life takes longer than the partition's SuspendTime.
    lab.slurm("srun", "--nodelist=lab-cpu-0", "true")
    lab.until(lambda: lab.is_off("lab-cpu-0"))
    assert "power" not in lab.node("lab-own-0") and lab.node("lab-own-0").startswith("idle")
    assert (lab.calls("bulkInsert"), lab.states()) == (1, {})
