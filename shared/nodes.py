"""Node names, and ranges of nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, repeat
from operator import itemgetter
from typing import NamedTuple, TypeVar

from shared import hostlist

NAME_PATTERN = r"[a-z](?:[-a-z0-9]*[a-z0-9])?"
_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_SPAN = rf"{_NUMBER}(?:-{_NUMBER})?"
_NODE = re.compile(rf"({NAME_PATTERN})-({_NUMBER})")
_FOLDED = re.compile(rf"({NAME_PATTERN})-({_NUMBER}|\[{_SPAN}(?:,{_SPAN})*\])")

T = TypeVar("T")


class Node(NamedTuple):
    """A Slurm node. In wants, launches and feedback, a TPU slice goes by its first host."""

    nodeset: str
    number: int

    def name(self, cluster: str) -> str:
        return f"{cluster}-{self.nodeset}-{self.number}"


_new_node = partial(tuple.__new__, Node)  # in a third of the time that Node() takes


def span(nodeset: str, first: int, last: int) -> Iterator[Node]:
    return map(_new_node, zip(repeat(nodeset), range(first, last + 1)))


def parse(cluster: str, name: str) -> Node | None:
    """The node with this name, or None if no node of the cluster could have it."""
    match = _NODE.fullmatch(name, len(cluster) + 1) if name.startswith(f"{cluster}-") else None
    return _new_node((match[1], int(match[2]))) if match else None


def expand(cluster: str, expression: str, limit: float = hostlist.MAX_NAMES) -> list[Node]:
    """The hostlist's nodes that are named like this cluster's."""
    return [node for run in runs_in(cluster, expression, limit) for node in span(*run)]


def runs_in(
    cluster: str, expression: str, limit: float = hostlist.MAX_NAMES
) -> Iterator[tuple[str, int, int]]:
    """The same as (nodeset, first, last). The form that `fold` and Slurm write is read without expanding it."""
    prefix = f"{cluster}-"
    for item in [expression] if _NODE.fullmatch(expression) else hostlist.split(expression, limit):
        if item.startswith(prefix) and (match := _FOLDED.fullmatch(item, len(prefix))):
            for numbers in match[2].strip("[]").split(","):
                first, _, last = numbers.partition("-")
                yield match[1], int(first), int(last or first)
        else:
            found = (parse(cluster, name) for name in hostlist.expand(item, prefix, limit))
            yield from ((node.nodeset, node.number, node.number) for node in found if node)


def fold(cluster: str, nodes: Iterable[Node]) -> str:
    """A hostlist of the nodes, in sorted order."""
    items = []
    for nodeset, runs in runs_by_nodeset(dict.fromkeys(nodes).items()).items():
        spans = ",".join(str(first) if first == last else f"{first}-{last}" for first, last, _ in runs)
        items.append(f"{cluster}-{nodeset}-{spans if spans.isdigit() else f'[{spans}]'}")
    return ",".join(items)


def runs_by_nodeset(values: Iterable[tuple[Node, T]]) -> dict[str, list[tuple[int, int, T]]]:
    """Joins neighbours that have equal values into (first, last, value)."""
    result: dict[str, list[tuple[int, int, T]]] = defaultdict(list)
    if not (ordered := sorted(values, key=itemgetter(0))):
        return {}
    (name, first), shared = ordered[0]
    last = first - 1
    for (nodeset, number), value in ordered:
        if number != last + 1 or nodeset != name or (value is not shared and value != shared):
            result[name].append((first, last, shared))
            name, first, shared = nodeset, number, value
        last = number
    result[name].append((first, last, shared))
    return dict(result)


def spread(nodeset: str, runs: Iterable[tuple[int, int, T]]) -> Iterator[tuple[Node, T]]:
    """Undoes `runs_by_nodeset` for one nodeset."""
    return chain.from_iterable(
        ((_new_node((nodeset, first)), value),)
        if first == last
        else zip(span(nodeset, first, last), repeat(value))
        for first, last, value in runs
    )
