"""Slurm's hostlist expressions. The hooks import this, so it must load quickly."""

import math
import re
from collections.abc import Iterator

MAX_NAMES = 100_000

_RANGES = r"\[\d{1,20}(?:-\d{1,20})?(?:,\d{1,20}(?:-\d{1,20})?)*+\]"
_ITEM = re.compile(rf"(?:[^\[\],\s]|{_RANGES})++", re.ASCII)
_GROUP = re.compile(r"\[([^\]]*)\]")
# Leaves out ClusterShell's own operators, such as `!` and `&`.
_PLAIN = re.compile(r"[\w.\[\],-]+", re.ASCII)


class HostlistError(ValueError):
    """The expression is malformed or names too many hosts."""


def split(hostlist: str, limit: float = MAX_NAMES) -> list[str]:
    """The expression's comma-separated items, checked for form and size without expanding any."""
    if _ITEM.sub("", hostlist).strip(", \t\r\n"):
        raise HostlistError(f"not a hostlist: {hostlist[:80]!r}")
    items = _ITEM.findall(hostlist)
    if count(hostlist) > limit:
        raise HostlistError(f"the hostlist {hostlist[:80]!r} names more than {limit:,} hosts")
    return items


def count(hostlist: str) -> int:
    return sum(math.prod(map(_group_size, _GROUP.findall(item))) for item in _ITEM.findall(hostlist))


def _group_size(group: str) -> int:
    size = 0
    for span in group.split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise HostlistError(f"the range {span} in a hostlist runs backwards")
        size += int(last or first) - int(first) + 1
    return size


def expand(hostlist: str, prefix: str = "", limit: float = MAX_NAMES) -> Iterator[str]:
    """The names in the items that start with `prefix`. Other items are never expanded."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetParseError

    for item in split(hostlist, limit):
        if not item.startswith(prefix) or not _PLAIN.fullmatch(item):
            continue
        try:
            yield from NodeSet(item, resolver=RESOLVER_NOGROUP) if "[" in item else [item]
        except NodeSetParseError:
            # It refuses only mixed zero padding, as in n[01-100], and our names are never padded.
            continue
