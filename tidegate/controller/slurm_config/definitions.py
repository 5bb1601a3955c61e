"""Which config defines each node, while some keep an earlier one, and the partitions that follow from that."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shared import nodes
from shared.catalog.shapes import Shape
from shared.config.model import Cluster
from shared.nodes import Node
from tidegate.controller.slurm.site_conf import Site
from tidegate.controller.slurm_config import features, lines


class Earlier(NamedTuple):
    """Nodes that keep the definition, and the partitions, that an earlier config gave them."""

    cluster: Cluster
    shape_of: Mapping[str, Shape]
    nodes: Collection[Node]


class Part(NamedTuple):
    """Nodes of one nodeset that one config defines."""

    cluster: Cluster
    nodeset: str
    shape: Shape
    nodes: set[Node]

    @property
    def gpus(self) -> int:
        return self.cluster.nodesets[self.nodeset].gpus(self.shape)

    def is_in(self, partition: str) -> bool:
        found = self.cluster.partitions.get(partition)
        return bool(found and self.nodeset in found.nodesets)


def parts(cluster: Cluster, shape_of: Mapping[str, Shape], kept: Sequence[Earlier]) -> Iterator[Part]:
    old = {node for each in kept for node in each.nodes}
    for name, nodeset in cluster.nodesets.items():
        if some := {Node(name, number) for number in range(nodeset.size)} - old:
            yield Part(cluster, name, shape_of[name], some)
    for each in kept:
        for name in sorted({node.nodeset for node in each.nodes}):
            yield Part(each.cluster, name, each.shape_of[name], {n for n in each.nodes if n.nodeset == name})


def hostlists(cluster: str, some: Iterable[Part]) -> dict[str, str]:
    """By nodeset."""
    found: dict[str, set[Node]] = defaultdict(set)
    for part in some:
        found[part.nodeset] |= part.nodes
    return {nodeset: nodes.fold(cluster, each) for nodeset, each in found.items()}


def conf_lines(cluster: Cluster, every: Sequence[Part], site: Site) -> Iterator[str]:
    """The nodes, and then the partitions."""
    barred = {*features.external(cluster).values(), *site.nodeset_features}
    for part in every:
        yield from lines.node_lines(part.cluster, part.shape, part.nodes, barred)
    yield from lines.external_lines(cluster)
    yield ""
    yield from _partition_lines(cluster, every)


def _partition_lines(cluster: Cluster, every: Sequence[Part]) -> Iterator[str]:
    """One that has left the config stays, closed to new jobs, for as long as it has nodes."""
    owners = dict.fromkeys(cluster.partitions, cluster)
    owners |= {name: part.cluster for part in every for name in part.cluster.partitions if name not in owners}
    for name, owner in owners.items():
        partition, members = (
            owner.partitions[name],
            hostlists(cluster.name, (p for p in every if p.is_in(name))),
        )
        if owner is not cluster:
            options = {key: value for key, value in partition.slurm_options.items() if key.lower() != "state"}
            partition = partition.model_copy(
                update={"default": False, "slurm_options": options | {"State": "DRAIN"}}
            )
        if members or owner is cluster:
            none = {each: "" for each in partition.nodesets if each in owner.managed or owner is not cluster}
            yield lines.partition_line(owner, name, partition, none | members)
