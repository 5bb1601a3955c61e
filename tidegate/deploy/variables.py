"""The values of Terraform's variables."""

import typing
from ipaddress import IPv4Address, IPv4Network

from yaml.reader import Reader

from shared import names
from shared.config.model import Cluster


def of(cluster: Cluster, content: bytes) -> dict[str, object]:
    project, name = cluster.project, cluster.name
    subnetworks = {}
    for path in ruled_subnetworks(cluster):
        _, _, _, region, _, short = path.split("/")
        subnetworks[path] = {"name": short, "region": region}
    return {
        "name": name,
        "project": project,
        "region": cluster.region,
        "config": content.decode(Reader(content).encoding or "utf-8"),
        "bucket": {"name": cluster.bucket, "create": not cluster.storage.bucket, "objects": objects(cluster)},
        "database": names.database(name),
        "topics": {each: names.topic(project, name, each).rpartition("/")[2] for each in names.CHANNELS},
        "accounts": {role: names.account(project, name, role) for role in typing.get_args(names.Role)},
        "own_node_accounts": sorted(own_node_accounts(cluster)),
        "firewall": {"tag": names.network_tag(name), "subnetworks": subnetworks, "trusted": trusted(cluster)},
        "alerts": cluster.alerts.model_dump(),
    }


def objects(cluster: Cluster) -> dict[str, str]:
    return {"config": names.config_object(cluster.name), "boot": names.boot_object(cluster.name)}


def own_node_accounts(cluster: Cluster) -> set[str]:
    usual = names.account(cluster.project, cluster.name, "node")
    return {cluster.account_of(nodeset) for nodeset in cluster.managed.values()} - {usual}


def ruled_subnetworks(cluster: Cluster) -> list[str]:
    """A shared VPC's firewall belongs to its host project."""
    paths = {cluster.subnetwork_of(nodeset) for nodeset in cluster.managed.values()}
    return sorted(p for p in paths if cluster.network.firewall and p.split("/")[1] == cluster.project)


def trusted(cluster: Cluster) -> list[str]:
    try:
        controller = [str(IPv4Network(IPv4Address(cluster.controller.address)))]
    except ValueError:  # a host name, or nothing
        controller = []
    return list(dict.fromkeys([*controller, *cluster.network.trusted_ranges]))
