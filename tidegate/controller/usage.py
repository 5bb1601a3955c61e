"""Machine-hours, split into boot, busy and idle time, from the records of machines and jobs."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from shared import nodes
from shared.config.model import Cluster
from shared.nodes import Node
from tidegate.controller import job_log, lives
from tidegate.controller.entries import Life
from tidegate.controller.job_log import Job
from tidegate.controller.ledger import Ledger

UNKNOWN = "unknown"
_SEEN_EVERY = 150.0  # a running job that was seen this lately is taken to be running still


class Share(NamedTuple):
    nodeset: str
    machine_type: str
    provisioning: str
    state: Literal["boot", "busy", "idle"]
    job: Job | None
    seconds: float


def shares(cluster: Cluster, state_dir: Path, since: float, until: float, now: float) -> Iterator[Share]:
    """A TPU slice is one machine. Jobs that share a machine share its time by their CPUs."""
    jobs = _Jobs(cluster.name, state_dir, since, now)
    for (lead, _), (life, hosts, ended) in _machines(cluster, state_dir, since, now).items():
        if life.began < until and ended > since:
            kind = lead.nodeset, *_kind(cluster, lead, life)
            runs = jobs.on([Node(lead.nodeset, lead.number + n) for n in range(hosts)], life.began, ended)
            for state, job, seconds in _split(life, ended, runs, since, until):
                yield Share(*kind, state, job, seconds)


def _machines(
    cluster: Cluster, state_dir: Path, since: float, now: float
) -> dict[tuple[Node, int], tuple[Life, int, float]]:
    entries = Ledger(state_dir).peek(cluster).entries
    found = {(n, e.life.stamp): (e.life, e.hosts, now) for n, e in entries.items() if e.life}
    # A restored ledger can end a life twice. The earlier record, which is read last, is the true one.
    for day in lives.files(state_dir).days(since):
        for each in reversed(day):
            for lead in nodes.expand(cluster.name, each.nodes):
                found[lead, each.life.stamp] = each.life, each.hosts, each.at
    return found


def _kind(cluster: Cluster, lead: Node, life: Life) -> tuple[str, str]:
    """If the notice of its making was lost, the config may still leave only one answer."""
    nodeset = cluster.nodesets.get(lead.nodeset)
    offers = nodeset.offers if nodeset and not life.machine_type else ()
    types = {life.machine_type} - {""} or {offer.machine_type for offer in offers}
    terms = {life.provisioning} - {""} or {offer.terms for offer in offers}
    return types.pop() if len(types) == 1 else UNKNOWN, terms.pop() if len(terms) == 1 else UNKNOWN


class _Jobs:
    def __init__(self, cluster: str, state_dir: Path, since: float, now: float) -> None:
        runs = {
            (job.id, job.start): job.model_copy(update={"end": now}) if now < job.end + _SEEN_EVERY else job
            for job in job_log.running(state_dir)
        }
        runs |= {(job.id, job.start): job for day in job_log.files(state_dir).days(since) for job in day}
        self._by_node: dict[Node, list[Job]] = defaultdict(list)
        for job in sorted(runs.values(), key=lambda job: job.end):
            for node in nodes.expand(cluster, job.nodes):
                self._by_node[node].append(job)

    def on(self, hosts: Sequence[Node], began: float, ended: float) -> list[Job]:
        """Once for each host that the job has."""
        found = []
        for host in hosts:
            jobs = self._by_node.get(host, [])
            # A job ends no later than a moment after its machine, or than the agent's last sight of it.
            first = bisect.bisect_right(jobs, began, key=lambda job: job.end)
            last = bisect.bisect_right(jobs, ended + 3_600, key=lambda job: job.end)
            found += [job for job in jobs[first:last] if job.start < ended]
        return found


def _split(
    life: Life, ended: float, runs: Sequence[Job], since: float, until: float
) -> Iterator[tuple[Literal["boot", "busy", "idle"], Job | None, float]]:
    # The agent sees a join a little late. A job that never left CONFIGURING has a start from before its machine.
    ready = min([life.joined or ended, *(job.start for job in runs if job.start >= int(life.began))])
    starts, ends = defaultdict(list), defaultdict(list)
    for job in runs:
        if (start := max(job.start, ready)) < job.end:
            starts[start].append(job)
            ends[job.end].append(job)
    active: dict[tuple[int, int], tuple[Job, float]] = {}
    first, last = max(life.began, since), min(ended, until)
    for start, end in itertools.pairwise(sorted({life.began, ready, ended, *starts, *ends})):
        for job in starts.get(start, ()):
            active[job.id, job.start] = job, active.get((job.id, job.start), (job, 0.0))[1] + job.cpus
        for job in ends.get(start, ()):
            active.pop((job.id, job.start), None)
        if (seconds := min(end, last) - max(start, first)) > 0:
            cpus = sum(each for _, each in active.values())
            yield from (("busy", job, seconds * each / cpus) for job, each in active.values())
            if not active:
                yield "boot" if start < ready else "idle", None, seconds
