"""Keeping each entry's count of hosts true while a TPU nodeset is removed, or its slices change their size."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from shared.config.model import Cluster
from shared.nodes import Node
from tidegate.controller.ledger.ledger import LedgerState


def regroup(cluster: Cluster, state: LedgerState, earlier: Mapping[Node, Node]) -> None:
    """`earlier` has the first host of each node that Slurm still defines as an earlier config did.

    With too few hosts in its entry, a slice would be deleted under the jobs of the others.
    """
    sizes = Counter(earlier.values())
    now = {name: each.hosts for name, each in cluster.managed.items()}
    odd = [n for n, e in state.entries.items() if not e.hosts == 1 == now.get(n.nodeset, 1)]
    for node in sorted({*odd, *sizes, *(earlier.keys() & state.entries.keys())}):
        entry = state.entry(cluster, node)
        if entry.up or not (node in earlier or cluster.nodeset_of(node)):
            continue
        hosts = sizes[node] if node in earlier else now.get(node.nodeset, 1) * (cluster.lead(node) == node)
        if hosts and hosts != entry.hosts:
            state.entries[node] = replace(entry, hosts=hosts)
        elif not hosts and (entry.report == "gone" or not (entry.stamp or entry.stale)):
            del state.entries[node]
