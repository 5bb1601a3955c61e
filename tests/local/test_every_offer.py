"""Each way to get a machine, through Google's real clients and with only the permissions that Terraform gives."""

from tests.support.lab import cluster_with

VM = "machine_type: n2-standard-4, zones: us-central1-a, dynamic_nodes: 2"
TPU = "kind: tpu, runtime_version: r, zones: us-central1-b, dynamic_nodes: 2"
PASSED = "{scheduling: {skipGuestOsShutdown: true, hostErrorTimeoutSeconds: 90}, description: true}"
NODESETS = {
    "spread": "machine_type: n2-standard-4, zones: [us-central1-a, us-central1-b], dynamic_nodes: 2, target_shape: balanced",
    "near": f"{VM}, placement: {{per: nodeset, max_distance: 2}}, disks: [{{size_gb: 10}}, {{source: d, read_only: true}}]",
    "close": f"{VM}, placement: nodeset, instance_properties: {PASSED}",
    "shared": f"{VM}, reservation: projects/the-owner/reservations/r, instance_template: projects/my-project/regions/us-central1/instanceTemplates/t",
    "flex": f"{VM}, provisioning: flex_start, instance_template: t",
    "queued": f"{TPU}, tpu_version: v5p, topology: 2x2x2, queued: true, provisioning: spot, disks: [{{source: d, read_only: true}}]",
    "flextpu": f"{TPU}, accelerator_type: v5p-16, provisioning: flex_start",
    "kept": f"{TPU}, accelerator_type: v3-8, preserve: true, provisioning: reserved",
}
ALL = ",".join(f"lab-{name}-[0-1]" for name in NODESETS)


def test_every_kind_of_nodeset_resumes_twice_and_leaves_only_what_is_preserved(start_lab):
    lab = start_lab(cluster_with("limits: {nodes: 16}", **NODESETS))
    theirs = lab.get("/resources")
    lab.post("/templates", name="t", properties={"labels": {"from": "template"}})
    lab.post("/capacity", available=0, provisioning="flex_start")
    lab.hook("resume", ALL)
    expected = {f"lab-{name}-{n}": "queued" if "flex" in name else "up" for name in NODESETS for n in (0, 1)}
    lab.until(lambda: lab.states() == expected)
    lab.hook("suspend", ALL)
    lab.until(lambda: not lab.states())

    lab.post("/capacity", available=None, provisioning="flex_start")
    lab.hook("resume", ALL)
    lab.until(lambda: lab.states() == dict.fromkeys(expected, "up"))
    machines = {each["name"].split("-")[1]: each for each in lab.machines()}
    assert {
        name: each["provisioning"] for name, each in machines.items() if each["provisioning"] != "standard"
    } == {
        **dict.fromkeys(["shared", "kept"], "reservation"),
        **dict.fromkeys(["flex", "flextpu"], "flex_start"),
        "queued": "spot",
    }
    assert (machines["flex"]["labels"]["from"], machines["queued"]["machine_type"]) == ("template", "v5p-16")
    assert len({each["zone"] for each in lab.machines() if "spread" in each["name"]}) == 2
    sent = next(e["body"]["instanceProperties"] for e in lab.exchanges() if "lab-close-0" in str(e["body"]))
    assert (sent["description"], sent["scheduling"]["skipGuestOsShutdown"]) == ("true", True)

    lab.hook("suspend", ALL)
    lab.until(lambda: not lab.states())
    lab.post("/cleanup")
    assert sorted((each["name"], each["status"]) for each in lab.machines()) == [
        (f"lab-kept-{n}", "STOPPED") for n in (0, 1)
    ]
    assert (lab.get("/resources"), lab.get("/disks"), lab.calls("start")) == (theirs, [], 2)
    assert not [entry for entry in lab.log("functions") if "permission" in entry.get("error", "")]


def test_what_overflows_the_bulk_limit_is_made_singly_and_is_the_same_machine(start_lab):
    gpus = "machine_type: n1-standard-4, gpu: {type: nvidia-tesla-t4, count: 1}, zones: us-central1-a, dynamic_nodes: 2"
    nodesets = {"first": VM, "gpus": gpus} | {name: NODESETS[name] for name in ("near", "close", "shared")}
    lab = start_lab(cluster_with("limits: {bulk_operations: 1}", **nodesets))
    lab.post("/settings", operation_lag_s=3_600)
    lab.hook("resume", "lab-first-[0-1]")
    lab.until(lambda: lab.calls("bulkInsert"))
    lab.post("/settings", operation_lag_s=0, insert_limit=3)
    lab.hook("resume", ",".join(f"lab-{name}-[0-1]" for name in nodesets if name != "first"))
    lab.until(lambda: list(lab.states().values()) == ["up"] * 10)
    assert lab.calls("bulkInsert") == 1 and lab.calls("insert") > 8 and lab.calls("wait")
    sent = {
        e["body"]["name"]: e["body"]
        for e in lab.exchanges()
        if e["body"] and e["path"].endswith("/instances")
    }
    assert (sent["lab-close-1"]["description"], len(sent["lab-near-0"]["disks"])) == ("true", 3)
    assert sent["lab-gpus-0"]["guestAccelerators"][0]["acceleratorType"].endswith("Types/nvidia-tesla-t4")
    assert {each["name"]: each["provisioning"] for each in lab.machines()}["lab-shared-1"] == "reservation"
