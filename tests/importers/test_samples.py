"""Other people's cluster definitions, where they lie beside the project."""

from pathlib import Path

import pytest

from tests.importers.sources import PLACE

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "samples" / "clusters"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/samples/clusters is absent")
V100 = "n1-standard-4 1 nvidia-tesla-v100"
# The cluster's name, and for each partition (* is the default) its nodesets' static and dynamic nodes and machines.
EXPECTED = {
    "toolkit-v6-enterprise.yaml": (
        "hpc01",
        {
            "n2*": ["0+4 n2-standard-2"],
            "c2": ["0+20 c2-standard-60"],
            "c2d": ["0+20 c2d-standard-112"],
            "c3": ["0+20 c3-highcpu-176"],
            "a208": ["0+16 a2-ultragpu-8g"],
            "a216": ["0+16 a2-megagpu-16g"],
            "h3": ["0+16 h3-standard-88"],
        },
    ),
    "slurm-gcp-v6.tfvars": (
        "basic",
        {"debug*": ["0+20 n1-standard-1", "0+20 c2-standard-4"], "gpu": [f"0+10 {V100}"]},
    ),
    "slurm-gcp-v5.tfvars": ("full", {"debug*": ["0+20 c2-standard-4"], "debug2": [f"0+10 {V100}"]}),
    "slurm-gcp-v3.tfvars": ("g1", {"debug*": ["0+10 n1-standard-2 preemptible"]}),
    "slurm-gcp-v3-main.tf": (
        "gcp-cluster",
        {"debug-cpu*": ["0+2 c2-standard-4 preemptible"], "debug-gpu": [f"1+0 {V100}"]},
    ),
    "crusoe-variables.tf": ("slurm", {"partition1*": ["0+0 a4-highgpu-8g"]}),
    "tosca-slurm-cluster.yaml": ("slurm", {"debug*": ["1+0 n1-standard-1"]}),
}


def sample(name):
    """Without the upstream typo, for the one that has it."""
    return (FOLDER / name).read_text().replace('partition_nodes = ["', 'partition_nodeset = ["')


def _summary(nodeset):
    words = [f"{nodeset.static_nodes}+{nodeset.dynamic_nodes}", nodeset.machine_type]
    words += [str(nodeset.gpu.count), nodeset.gpu.type] if nodeset.gpu else []
    return " ".join(words + [nodeset.provisioning] * (nodeset.provisioning != "standard"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_its_partitions_and_nodes(imported, name):
    result = imported(sample(name), **PLACE)
    partitions = {
        partition + "*" * each.default: list(map(_summary, result.members(partition)))
        for partition, each in result.cluster.partitions.items()
    }
    assert (result.cluster.name, partitions) == EXPECTED[name]


def test_the_enterprise_blueprint_keeps_its_names_and_unwritten_defaults(imported):
    cluster = imported(sample("toolkit-v6-enterprise.yaml"), **PLACE).cluster
    assert list(cluster.nodesets) == [
        f"{each}nodeset" for each in ("n2", "c2", "c2d", "c3", "a28", "a216", "h3")
    ]
    assert [name for name, each in cluster.partitions.items() if not each.exclusive] == ["n2"]
    assert all(each.placement and not each.smt for each in cluster.nodesets.values())
    assert [each.gpus(each.known_shape()) for each in cluster.nodesets.values()] == [0, 0, 0, 0, 8, 16, 0]


def test_v3s_nodes_are_in_their_partitions_zone(imported):
    assert imported(sample("slurm-gcp-v3.tfvars"), **PLACE).members("debug")[0].zones == ("us-west1-a",)


def test_crusoes_empty_partition_is_warned_of(imported):
    result = imported(sample("crusoe-variables.tf"), **PLACE)
    assert "warning: partitions.partition1: it has no nodes" in result.remarks
    assert (len(result.cluster.servers), list(result.cluster.filesystems)) == (4, ["home", "data"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("toolkit-v6-enterprise.yaml", "vars.project_id has no value"),
        ("slurm-gcp-v6.tfvars", "partitions[1].partition_nodes: not a key in slurm-gcp v6"),
        ("slurm-gcp-v3-main.tf", "var.zone has no value"),
        ("slurm-gcp-v6-module.tf", "module code, with no values"),
        ("toolkit-v5-partition-module.tf", "module code, with no values"),
    ],
)
def test_a_sample_that_lacks_something_says_what(refused, name, message):
    assert message in refused((FOLDER / name).read_bytes())
