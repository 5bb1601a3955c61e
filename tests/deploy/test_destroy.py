"""`tidegate destroy`, against a stand-in for gcloud whose machines are the local cloud's."""

import pytest

from tests.support.lab import config

DATA = {"name": "results", "zone": "zones/us-central1-a", "labels": {"tidegate-cluster": "lab"}}
WITH_QUEUES = config("dynamic_nodes: 4, placement: nodeset").replace(
    "partitions:",
    """  flex: {machine_type: a2-highgpu-1g, zones: us-central1-a, dynamic_nodes: 1, provisioning: flex_start}
  v3: {kind: tpu, accelerator_type: v3-8, runtime_version: r, zones: us-central1-b, dynamic_nodes: 1, queued: true}
partitions:""",
)


@pytest.fixture
def deployed(project):
    assert project.run("deploy") is None
    project.state["calls"] = []
    return project


@pytest.fixture
def lab(start_lab, project):
    lab = start_lab(WITH_QUEUES)
    project.config = lab.config
    project.state |= {
        "cloud": lab.env["TIDEGATE_COMPUTE_ENDPOINT"],
        "control": lab.ready["control"],
        "apis": ["compute.googleapis.com", "tpu.googleapis.com"],
        "buckets": {"my-project-tgstate-lab": {}},
        "accounts": [f"tg-lab-{role}@my-project.iam.gserviceaccount.com" for role in ("build", "fn")],
        "data_disks": [DATA],
    }
    return lab


def test_a_teardown_during_a_create_leaves_nothing_but_what_is_not_ours(lab, project):
    for name, labels in [("theirs", {}), ("lab2-cpu-0", {"tidegate-cluster": "lab2"})]:
        lab.post("/machines", name=name, zone="us-central1-a", labels=labels)
    for machine_type in ("a2-highgpu-1g", "v3-8"):
        lab.post("/capacity", machine_type=machine_type, available=0)
    lab.hook("resume", "lab-cpu-[0-1],lab-flex-0,lab-v3-0")
    lab.until(lambda: list(lab.states().values()) == ["up", "up", "queued", "queued"])
    assert len(lab.get("/resources")) == 5
    lab.post("/settings", create_s=4, list_lag_s=4)
    lab.hook("resume", "lab-cpu-[2-3],lab-v6e-[0-3]")
    lab.until(lambda: len(lab.machines()) == 7)
    with lab.frozen("functions"):
        lab.post("/preempt", name="lab-cpu-0", how="stop", audit=False)
        lab.post("/preempt", name="lab-cpu-1", how="delete_keep_disk", audit=False)
        assert project.run("destroy", "--yes") is None
    assert (
        [m["name"] for m in lab.machines()]
        == [d["name"] for d in lab.get("/disks")]
        == ["theirs", "lab2-cpu-0"]
    )
    assert lab.get("/resources") == []

    changes = project.changes()
    assert changes[0].startswith("iam service-accounts disable tg-lab-fn@")
    (submitted,) = [number for number, each in enumerate(changes) if each.startswith("builds submit")]
    assert all(not each.startswith("compute") for each in changes[submitted:])
    assert project.state["builds"][0]["_ACTION"] == "destroy"
    assert project.state["data_disks"] == [DATA] and "still billed: results" in project.output


def test_a_machine_that_cannot_be_deleted_keeps_the_stack_and_a_second_run_ends_the_job(lab, project):
    lab.hook("resume", "lab-cpu-0")
    lab.until(lab.running)
    project.state["failures"] = {"compute instances delete": 100}
    error = project.run("destroy", "--yes")
    assert "VM lab-cpu-0 in us-central1-a" in error and "was refused" in error
    assert project.state["builds"] == []

    project.state["failures"] = {}
    assert project.run("destroy", "--yes", "--delete-data-disks") is None
    assert (lab.machines(), project.state["data_disks"]) == ([], [])


@pytest.mark.parametrize("typed", ["", "y\n", "other\n"])
def test_nothing_changes_unless_the_name_is_typed(deployed, typed):
    assert deployed.run("destroy", typed=typed)
    assert deployed.changes() == []


def test_the_bootstrap_is_undone_and_a_second_destroy_has_nothing_to_do(deployed):
    assert deployed.run("destroy", typed="burst\n") is None
    state = deployed.state
    assert (state["buckets"], state["accounts"], state["bindings"]) == (
        {},
        [],
        [["roles/owner", "user:admin@example.com"]],
    )
    state["calls"] = []
    assert deployed.run("destroy", "--yes") is None
    assert deployed.changes() == []


@pytest.mark.parametrize(
    "trouble",
    [
        {"statuses": ["FAILURE"]},
        {"failures": {"iam service-accounts disable": 1}},
        {"failures": {"compute tpus tpu-vm list": 1}},
    ],
    ids=["the build fails", "launches cannot be stopped", "a listing fails"],
)
def test_the_state_stays_for_another_try(deployed, trouble):
    deployed.state |= trouble
    assert deployed.run("destroy", "--yes")
    assert "my-project-tgstate-burst" in deployed.state["buckets"] and "is gone" not in deployed.output
    assert deployed.run("destroy", "--yes") is None
    assert deployed.state["buckets"] == {}
