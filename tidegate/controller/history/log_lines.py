"""The agent's log lines about nodes."""

from collections import defaultdict
from collections.abc import Mapping

from shared import logs, nodes
from shared.nodes import Node
from shared.stamps import Want

_MOST_LINES = 100


def about(cluster: str, wants: Mapping[Node, Want], message: str, **fields: object) -> None:
    """A line for each job, unless that would take longer than what is being logged. Then they share one."""
    if len({want.job for want in wants.values()}) <= _MOST_LINES:
        logs.about(cluster, wants, message, **fields)
        return
    groups = defaultdict(list)
    for node, want in wants.items():
        groups[want.stamp].append(node)
    for stamp, group in groups.items():
        jobs = sorted({wants[node].job for node in group} - {0})
        logs.info(message, node=nodes.fold(cluster, group), jobs=jobs, stamp=stamp, **fields)
