"""A small cluster in each format."""

import base64
import textwrap

PLACE = {"project": "my-project", "zone": "us-central1-a"}
KEY = "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0 " + bytes(32)).decode()
SLURM = "community/modules/compute/schedmd-slurm-gcp"


def blueprint(nodeset="{}", partition="", controller="{}", modules="", variables="", use="", kind="nodeset"):
    """With Slurm v6: one nodeset in one partition."""
    return f"""\
blueprint_name: test
vars:
  project_id: my-project
  deployment_name: 9-Lives_Research-Lab
  region: us-east4
  zone: us-east4-b
{textwrap.indent(variables, "  ")}
deployment_groups:
- group: all
  modules:
  - {{id: net, source: modules/network/vpc}}
{textwrap.indent(modules, "  ")}
  - id: Big_work-set_number_1
    source: {SLURM}-v6-{kind}
    use: [net]
    settings:
{textwrap.indent(nodeset, "      ")}
  - id: queue
    source: github.com/GoogleCloudPlatform/cluster-toolkit//{SLURM}-v6-partition?ref=v1.50.0
    use: [Big_work-set_number_1]
    settings: {{partition_name: work, {partition}}}
  - id: boss
    source: {SLURM}-v6-controller
    use: [net, queue, {use}]
    settings: {controller}
"""


TPU_BLUEPRINT = blueprint("node_type: v4-16\nnode_count_dynamic_max: 3", kind="nodeset-tpu")

V5_BLUEPRINT = f"""\
blueprint_name: older
vars: {{project_id: my-project, deployment_name: older, region: us-west4, zone: us-west4-c}}
deployment_groups:
- group: all
  modules:
  - {{id: net, source: modules/network/pre-existing-vpc, settings: {{network_name: campus, project_id: the-host}}}}
  - {{id: disk, source: modules/file-system/filestore, use: [net], settings: {{local_mount: /home}}}}
  - {{id: plain, source: {SLURM}-v5-node-group}}
  - {{id: cheap, source: {SLURM}-v5-node-group, settings: {{name: spot, enable_spot_vm: true, enable_smt: true}}}}
  - id: queue
    source: {SLURM}-v5-partition
    use: [net, disk, plain, cheap]
    settings: {{partition_name: work, zones: [us-west4-a], is_default: true}}
  - {{id: boss, source: {SLURM}-v5-controller, use: [net, disk, queue]}}
  - {{id: door, source: {SLURM}-v5-login, use: [net, boss], settings: {{disable_login_public_ips: false}}}}
"""


def v4(partition="", rest=""):
    return f"""\
cluster_name = "old"
project      = "<project>"
zone         = "europe-west1-b"
{rest}
partitions = [
  {{ name = "first", machine_type = "n1-standard-8", max_node_count = 6, zone = "europe-west4-a"
    {partition}
  }},
  {{ name = "second", machine_type = "c2-standard-8", max_node_count = 2, zone = "europe-west1-c" }},
]
"""


def v5(group="", partition="", rest=""):
    return f"""\
project_id         = "my-project"
slurm_cluster_name = "five"
region             = "us-east1"
{rest}
partitions = [{{
  partition_name  = "work"
  partition_nodes = [{{
    group_name             = "a"
    machine_type           = "n2-standard-8"
    node_count_dynamic_max = 7
    {group}
  }}]
  {partition}
}}]
"""


def v6(nodeset="", partition="", rest=""):
    return f"""\
project_id         = "my-project"
slurm_cluster_name = "six"
region             = "us-central1"
{rest}
nodeset = [{{
  nodeset_name = "cpu"
  {nodeset}
}}]
partitions = [{{
  partition_name    = "work"
  partition_nodeset = ["cpu"]
  {partition}
}}]
"""


MAIN_TF = """\
variable "project_id" {}
variable "size" { default = 3 }
variable "family" { default = "n2" }
locals {
  sets = [{ nodeset_name = "cpu", machine_type = "${var.family}-standard-4", node_count_dynamic_max = var.size }]
}
module "cluster" {
  source             = "github.com/GoogleCloudPlatform/slurm-gcp//terraform/slurm_cluster"
  project_id         = var.project_id
  region             = var.region
  slurm_cluster_name = "main"
  nodeset            = local.sets
  partitions         = [{ partition_name = "work", partition_nodeset = [local.sets[0].nodeset_name] }]
}
resource "google_storage_bucket" "results" { name = "results" }
"""


def crusoe(machine="h100-80gb-sxm-ib.8x", rest=""):
    return f"""\
project_id = "0b000000-0000-4000-8000-000000000000"
location   = "us-east1-a"
{rest}
partitions = [{{ name = "train", count = 2, type = "{machine}", extra_args = {{ Default = "YES", MaxTime = "8:00:00" }} }}]
"""


def tosca(host="num_cpus: 6, mem_size: 20 GB", worker="", server="", more=""):
    return f"""\
tosca_definitions_version: tosca_simple_yaml_1_0
imports: [{{types: "https://example.invalid/types.yaml"}}]
topology_template:
  inputs:
    workers: {{type: integer, default: 3}}
    most: {{type: integer}}
  node_templates:
    head: {{type: tosca.nodes.indigo.LRMS.FrontEnd.Slurm, requirements: [{{host: head_vm}}]}}
    head_vm:
      type: tosca.nodes.indigo.Compute
      capabilities:
        host: {{properties: {{num_cpus: 2, mem_size: 4096 MB}}}}
        endpoint: {{properties: {{network_name: PUBLIC}}}}
    wn_node:
      type: tosca.nodes.indigo.LRMS.WorkerNode.Slurm
      requirements: [{{host: {{node: vm}}}}]
      {worker}
    vm:
      type: tosca.nodes.indigo.Compute
      capabilities:
        host: {{properties: {{{host}}}}}
        scalable: {{properties: {{count: {{get_input: workers}}}}}}
      {server}
    {more}
"""


ELASTIC = "capabilities: {wn: {properties: {min_instances: 1, max_instances: {get_input: most}}}}"
EVERY_FORMAT = {
    "toolkit v6": blueprint(
        "guest_accelerator: [{type: nvidia-tesla-t4, count: 2}]\nmachine_type: n1-standard-8"
    ),
    "toolkit tpu": TPU_BLUEPRINT,
    "toolkit v5": V5_BLUEPRINT,
    "v4": v4("preemptible_bursting = true, static_node_count = 1"),
    "v5": v5(rest='compute_startup_scripts = [{ content = <<EOT\necho "été"\nEOT\n}]'),
    "v6": v6('machine_type = "c2-standard-4", enable_placement = true'),
    "main.tf": MAIN_TF,
    "crusoe": crusoe(),
    "tosca": tosca(),
}
