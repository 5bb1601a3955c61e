"""What a launch needs to know of its job, and the resume file does not say: its time limit and its other nodes."""

from collections.abc import Callable, Collection, Mapping

from shared import logs
from shared.config.model import Cluster
from shared.nodes import Node
from shared.stamps import Want
from tidegate.controller.ledger.entries import Entry
from tidegate.controller.slurm.client import Slurm, SlurmError


class JobDetails:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self._known: dict[Node, Want] = {}  # for the stamp at which each was last looked up

    def wants(
        self,
        cluster: Cluster,
        some: Mapping[Node, Entry],
        every: Callable[[], Mapping[Node, Entry]],
        whole: Collection[int],
    ) -> dict[Node, Want]:
        """Asks Slurm once for each stamp, and only where the answer could change the launch.

        The jobs of the stamps in `whole` are known to have no other nodes.
        """
        timed = {name for name, nodeset in cluster.nodesets.items() if nodeset.has_flex_start}
        spread = {name for name, nodeset in cluster.nodesets.items() if len(nodeset.all_zones) > 1}
        wants, last, new, known = {}, None, {}, self._known
        for node, entry in some.items():
            if entry is not last:
                last, want = entry, entry.want
                launching = entry.up and entry.state in ("launching", "queued")
                may_have_more = bool(entry.jobs) and entry.stamp not in whole
            wants[node] = want
            if known and node in known and known[node].stamp == want.stamp:
                wants[node] = want._replace(minutes=known[node].minutes, beside=known[node].beside)
            elif launching and (node.nodeset in timed or (may_have_more and node.nodeset in spread)):
                new[node] = want
        entries = every() if new else {}
        asked = {
            name
            for name in {node.nodeset for node in new}
            if name in timed or any(e.given and e.up and n.nodeset == name for n, e in entries.items())
        }
        if asked and (new := {n: w for n, w in new.items() if n.nodeset in asked and cluster.nodeset_of(n)}):
            self._look_up(cluster, new, entries)
            known.update(new)
            wants.update(new)
        return wants

    def _look_up(self, cluster: Cluster, wants: dict[Node, Want], entries: Mapping[Node, Entry]) -> None:
        try:
            jobs = self._slurm.starting_jobs()
        except SlurmError as error:
            logs.warning(
                "jobs could not be read, so they launch as if they had no time limit", error=str(error)
            )
            return
        # The longest comes last, and one with no limit last of all.
        for minutes, hosts in sorted(jobs, key=lambda job: (not job[0], job[0])):
            leads = {cluster.lead(host) for host in hosts if cluster.nodeset_of(host)}
            warm = (
                n for n in leads if n not in wants and n in entries and entries[n].given and entries[n].up
            )
            beside = {node.nodeset: node.number for node in sorted(warm)}
            for lead in leads & wants.keys():
                wants[lead] = wants[lead]._replace(minutes=minutes, beside=beside.get(lead.nodeset, -1))
