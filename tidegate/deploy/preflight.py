"""Finding, before anything is made, what would keep a cluster's nodes from ever joining."""

from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import Any

from shared.config import images
from shared.config.model import Cluster
from shared.config.nodesets import Nodeset
from tidegate.deploy import variables
from tidegate.deploy.gcloud import DeployError, Gcloud


def check(cluster: Cluster, gcloud: Gcloud) -> None:
    """Raises DeployError with every problem. It only reads, and asks Google only about a sound file."""
    if problems := list(_in_the_file(cluster)) or list(_in_the_project(cluster, gcloud)):
        raise DeployError(
            "\n".join(["This cluster could not work, so nothing was changed:", *dict.fromkeys(problems)])
        )


def notes(cluster: Cluster) -> Iterator[str]:
    if not cluster.alerts.emails and not cluster.alerts.channels:
        yield "alerts.emails is not set, so alerts show only in the Cloud console"
    paths = {cluster.subnetwork_of(nodeset) for nodeset in cluster.managed.values()}
    for path in sorted(paths):
        if path.split("/")[1] != cluster.project:
            yield f"{path} is shared: its owner must add the firewall rules and the grant in docs/deploying.md"
    for name, nodeset in cluster.managed.items():
        if nodeset.kind == "tpu" and not nodeset.container_image:
            yield f"nodesets.{name}: if its runtime's Ubuntu has too old a Slurm, give it a container_image"


def _in_the_file(cluster: Cluster) -> Iterator[str]:
    controller, network = cluster.controller, cluster.network
    if not controller.address:
        yield "controller.address: give the address at which the nodes reach slurmctld"
    elif controller.address == "localhost" or controller.address.startswith(("127.", "0.")):
        yield f"controller.address: no other machine can reach {controller.address}"
    elif variables.ruled_subnetworks(cluster) and not variables.trusted(cluster):
        yield "network.trusted_ranges: the firewall needs the controller's range, since its address is a name"
    if not network.node_ranges and not controller.key_mount:
        yield "network.node_ranges: give the subnetworks' ranges, to which the controller exports the Slurm key"
    for name, nodeset in cluster.managed.items():
        if not nodeset.subnetwork and "subnetwork" not in network.model_fields_set:
            yield "network.subnetwork: name one from which the controller can be reached"
        if nodeset.size:
            yield from _image(cluster, name, nodeset)


def _image(cluster: Cluster, name: str, nodeset: Nodeset) -> Iterator[str]:
    image, version = cluster.image_of(nodeset), cluster.controller.slurm_version
    if nodeset.instance_template and not nodeset.image:
        return
    if nodeset.container_image or (nodeset.kind == "vm" and not images.is_stock(image)):
        return
    own = "a container_image" if nodeset.kind == "tpu" else "an image"
    if cluster.network.egress == "none" and not nodeset.public_ip:
        yield (
            f"nodesets.{name}: a stock image installs Slurm at boot, and has no way to reach its packages. "
            f"Set network.egress to nat or routed, or give the nodeset public_ip, or {own} that has Slurm"
        )
    if any(mount.type == "lustre" for mount in cluster.mounts_of(name)):
        yield f"nodesets.{name}: a stock image has no Lustre client; give {own} that has"
    if nodeset.kind == "tpu":
        return
    if not version:
        yield "controller.slurm_version: give what `sinfo --version` prints, so that a stock image can match it"
    elif (has := images.slurm_of(image)) and has not in images.node_releases(version):
        yield f"nodesets.{name}: {image} has Slurm {has}, which cannot talk to {version}; give {own} that can"


def _in_the_project(cluster: Cluster, gcloud: Gcloud) -> Iterator[str]:
    users: dict[str, list[Nodeset]] = {}
    for nodeset in cluster.managed.values():
        users.setdefault(cluster.subnetwork_of(nodeset), []).append(nodeset)
    for path, nodesets in users.items():
        try:
            subnetwork = gcloud("compute", "networks", "subnets", "describe", path)
        except DeployError as error:
            yield f"network.subnetwork: {error}"
            continue
        if subnetwork:
            yield from _subnetwork(cluster, path, subnetwork, any(not each.public_ip for each in nodesets))
        if cluster.network.egress == "nat" and path.split("/")[1] == cluster.project:
            routers = gcloud("compute", "routers", "list", f"--regions={path.split('/')[3]}")
            if subnetwork and not any(_has_nat(router, subnetwork) for router in routers):
                yield f"network.egress: no Cloud NAT serves {path}"
    if cluster.storage.bucket:
        try:
            bucket = gcloud("storage", "buckets", "describe", f"gs://{cluster.bucket}")
        except DeployError as error:
            yield f"storage.bucket: {error}"
            return
        if bucket and not bucket.get("uniform_bucket_level_access"):
            yield "storage.bucket: it needs uniform bucket-level access, so that a node can read one object only"


def _subnetwork(cluster: Cluster, path: str, subnetwork: dict[str, Any], private: bool) -> Iterator[str]:
    network, addresses = cluster.network, IPv4Network(subnetwork["ipCidrRange"])
    exported = any(addresses.subnet_of(IPv4Network(each)) for each in network.node_ranges)
    if not exported and not cluster.controller.key_mount:
        yield f"network.node_ranges: add {addresses}, the range of {path}"
    if private and network.egress == "none" and not subnetwork.get("privateIpGoogleAccess"):
        yield f"network.subnetwork: turn on Private Google Access for {path}, so that nodes can read the bucket"


def _has_nat(router: dict[str, Any], subnetwork: dict[str, Any]) -> bool:
    return router["network"] == subnetwork["network"] and any(
        nat.get("sourceSubnetworkIpRangesToNat") != "LIST_OF_SUBNETWORKS"
        or subnetwork["selfLink"] in [each["name"] for each in nat.get("subnetworks", ())]
        for nat in router.get("nats", ())
        if nat.get("type", "PUBLIC") == "PUBLIC"
    )
