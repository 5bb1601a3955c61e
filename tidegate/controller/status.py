"""What the ledger says of the cluster."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shared.config.model import Cluster
from tidegate.controller.entries import Entry, Health
from tidegate.controller.ledger import Ledger

NodeWord = Literal["launching", "queued", "up", "failed", "deleting"]


@dataclass(frozen=True)
class NodeStatus:
    name: str
    state: NodeWord
    nodeset: str
    jobs: tuple[int, ...]
    stamp: int
    address: str | None
    reason: str | None


@dataclass(frozen=True)
class NodesetStatus:
    name: str
    static_nodes: int
    dynamic_nodes: int
    up: int
    paused_until: float | None
    last_failure: str | None
    cool_down_until: float | None


@dataclass(frozen=True)
class Status:
    nodes: list[NodeStatus]
    nodesets: list[NodesetStatus]


def _word(entry: Entry) -> NodeWord | None:
    if not entry.up:
        return "deleting" if entry.stamp and entry.report != "gone" else None
    if entry.report in ("failed", "lost"):
        return "failed"
    if entry.report == "queued":
        return "queued"
    return "up" if entry.report else "launching"


def read(cluster: Cluster, state_dir: Path, now: float) -> Status:
    state = Ledger(state_dir).peek(cluster)
    nodes = []
    for lead, entry in sorted(state.entries.items()):
        if not (word := _word(entry)):
            continue
        for position, host in enumerate(entry.host_nodes(lead)):
            address = entry.addresses[position] if position < len(entry.addresses) else None
            name = host.name(cluster.name)
            nodes.append(
                NodeStatus(name, word, host.nodeset, entry.jobs, entry.stamp, address, entry.text or None)
            )
    nodesets = []
    for name, nodeset in cluster.nodesets.items():
        health = state.health.get(name, Health())
        up = sum(node.nodeset == name and node.state == "up" for node in nodes)
        paused_until = health.paused_until if now < health.paused_until else None
        sizes = nodeset.static_nodes, nodeset.dynamic_nodes
        cool_until = health.cool_until if now < health.cool_until else None
        nodesets.append(
            NodesetStatus(name, *sizes, up, paused_until, health.last_failure or None, cool_until)
        )
    return Status(nodes, nodesets)
