import pytest

from functions import errors, specs, tpu_specs
from functions.errors import Cause
from functions.records import Attempt
from shared.config import shapes
from shared.config.parsing import parse
from shared.nodes import Node
from tests.support import discovery


@pytest.mark.parametrize(
    ("status", "codes", "cause"),
    [
        (400, ["invalid"], Cause.INVALID),
        (403, ["quotaExceeded"], Cause.QUOTA),
        (403, ["rateLimitExceeded"], Cause.THROTTLED),
        (403, ["quotaExceeded", "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"], Cause.THROTTLED),
        (403, ["forbidden"], Cause.DENIED),
        (503, ["insufficientCapacity"], Cause.CAPACITY),
        (503, ["backendError"], Cause.TRANSIENT),
        (502, [], Cause.TRANSIENT),
        (409, ["alreadyExists"], Cause.EXISTS),
        (400, ["VM_MIN_COUNT_NOT_REACHED"], Cause.CAPACITY),
        (400, ["VM_MIN_COUNT_NOT_REACHED", "QUOTA_EXCEEDED"], Cause.QUOTA),
        (400, ["VM_MIN_COUNT_NOT_REACHED", "RESOURCE_ALREADY_EXISTS"], Cause.EXISTS),
        (400, ["ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"], Cause.CAPACITY),
        (400, ["resourcePoolExhausted"], Cause.CAPACITY),
    ],
)
def test_a_compute_error_is_judged_by_its_codes_before_its_status(status, codes, cause):
    assert errors.from_compute(status, codes, "quota rate limit stockout").cause is cause


def test_a_tpu_429_is_a_stockout_unless_it_is_marked_as_a_rate_limit():
    assert errors.from_tpu_reply(429, [], "").cause is Cause.CAPACITY
    assert errors.from_tpu_reply(429, ["RATE_LIMIT_EXCEEDED"], "").cause is Cause.THROTTLED


@pytest.mark.parametrize(
    ("machine_type", "expected"),
    [
        ("n1-standard-1", (1, 3840, 0)),
        ("n1-highcpu-2", (2, 1843, 0)),
        ("c2-standard-60", (60, 240 * 1024, 0)),
        ("c2d-highcpu-112", (112, 224 * 1024, 0)),
        ("c3-standard-8-lssd", (8, 32 * 1024, 0)),
        ("h3-standard-88", (88, 352 * 1024, 0)),
        ("n2-custom-6-12288", (6, 12288, 0)),
        ("a2-highgpu-8g", (96, 680 * 1024, 8)),
        ("a3-highgpu-8g", (208, 1872 * 1024, 8)),
        ("g2-standard-48", (48, 192 * 1024, 4)),
    ],
)
def test_a_machine_types_size_is_known_offline(machine_type, expected):
    assert shapes.of_machine_type(machine_type) == shapes.Shape(*expected)


def test_a_slice_has_the_hosts_of_its_type():
    hosts = {
        "v3-8": 1,
        "v3-32": 4,
        "v4-8": 1,
        "v5p-128": 16,
        "v5litepod-8": 1,
        "v5litepod-16": 4,
        "v6e-1": 1,
        "v6e-256": 64,
    }
    assert {name: shapes.of_tpu(name)[0] for name in hosts} == hosts


def _build(builder, nodeset):
    text = f"{{name: lab, project: my-project, region: us-east1, partitions: {{}}, nodesets: {{a: {{zones: us-east1-b, {nodeset}}}}}}}"
    cluster = parse(text.encode(), "")
    nodeset = cluster.nodesets["a"]
    return builder(cluster, Node("a", 0), Attempt("0" * 32, 7, nodeset.offers[0], (0, 0), 1, 1, 0))


def _vm(nodeset):
    properties = _build(specs.instance_properties, nodeset)
    where = {"project": "my-project", "zone": "us-east1-b"}
    discovery.check_request("compute", "instances.bulkInsert", where, {"instanceProperties": properties})
    return properties


def test_a_vm_gets_what_its_nodeset_asks_for():
    vm = _vm(
        "machine_type: n2-standard-2, image: projects/p/global/images/i, boot_disk: {size_gb: 80, type: pd-ssd}, "
        "labels: {team: ml}, metadata: {note: '$(x)'}, subnetwork: hpc, reservation: mine, service_account: n@p.iam.gserviceaccount.com"
    )
    labels = {"team": "ml", "tidegate-cluster": "lab", "tidegate-generation": "7"}
    disk = {
        "sourceImage": "projects/p/global/images/i",
        "diskSizeGb": "80",
        "diskType": "pd-ssd",
        "labels": labels,
    }
    assert (vm["labels"], vm["disks"]) == (
        labels,
        [{"boot": True, "autoDelete": True, "initializeParams": disk}],
    )
    assert vm["networkInterfaces"] == [{"subnetwork": "projects/my-project/regions/us-east1/subnetworks/hpc"}]
    assert {"key": "note", "value": "$(x)"} in vm["metadata"]["items"]
    assert (vm["reservationAffinity"]["values"], vm["serviceAccounts"][0]["email"]) == (
        ["mine"],
        "n@p.iam.gserviceaccount.com",
    )
    assert vm["scheduling"] == {"automaticRestart": False}


@pytest.mark.parametrize(
    "nodeset",
    [
        "machine_type: a2-highgpu-1g",
        "machine_type: n1-standard-4, gpu: {type: nvidia-tesla-t4}",
        "machine_type: z9-gpu-1, shape: {cpus: 4, memory_mb: 4096, gpus: 1}",
        "machine_type: h3-standard-88",
        "machine_type: n2-standard-2, provisioning: preemptible",
    ],
)
def test_a_vm_that_cannot_migrate_terminates_on_maintenance(nodeset):
    assert _vm(nodeset)["scheduling"]["onHostMaintenance"] == "TERMINATE"


def test_a_spot_tpu_is_asked_for_as_one():
    tpu = _build(
        tpu_specs.node,
        "kind: tpu, accelerator_type: v6e-4, runtime_version: r, provisioning: spot, service_account: n@p.iam.gserviceaccount.com",
    )
    discovery.check_request("tpu", "nodes.create", {"parent": "projects/p/locations/z"}, tpu)
    assert tpu["schedulingConfig"] == {"spot": True}


@pytest.mark.parametrize(
    ("params", "body"),
    [
        ({"returnPartialSuccess": True}, {}),
        ({"zone": "US_EAST"}, {}),
        ({}, {"count": 3}),
        ({}, {"instanceProperties": {"deletionProtection": True}}),
        ({}, {"instanceProperties": {"scheduling": {"provisioningModel": "spot"}}}),
    ],
)
def test_the_discovery_check_refuses_what_the_document_does(params, body):
    with pytest.raises(discovery.Invalid):
        discovery.check_request(
            "compute", "instances.bulkInsert", {"project": "p", "zone": "z"} | params, body
        )
