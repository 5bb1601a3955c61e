"""What a launch needs to know of its job, and the resume file does not say: its time limit and its other nodes."""

from collections.abc import Mapping

from shared import logs
from shared.config.model import Cluster
from shared.nodes import Node
from shared.stamps import Want
from tidegate.controller.entries import Entry
from tidegate.controller.slurm import Slurm, SlurmError


class JobDetails:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self._known: dict[Node, Want] = {}

    def wants(self, cluster: Cluster, entries: Mapping[Node, Entry]) -> dict[Node, Want]:
        """Asks Slurm once for each stamp, and only where the answer could change the launch."""
        wants = {node: entry.want for node, entry in entries.items()}
        known = {n: want for n, want in self._known.items() if n in wants and want.stamp == wants[n].stamp}
        warm = {node for node, entry in entries.items() if entry.up and entry.given}
        spread = {node.nodeset for node in warm}
        new = {
            node: entry.want
            for node, entry in entries.items()
            if entry.up
            and entry.report in ("", "queued")
            and node not in known
            and (nodeset := cluster.nodeset_of(node))
            and (
                nodeset.has_flex_start
                or (entry.jobs and node.nodeset in spread and len(nodeset.all_zones) > 1)
            )
        }
        if new:
            self._look_up(cluster, new, warm)
        self._known = known | new
        for node, want in (known | new).items():
            wants[node] = wants[node]._replace(minutes=want.minutes, beside=want.beside)
        return wants

    def _look_up(self, cluster: Cluster, wants: dict[Node, Want], warm: set[Node]) -> None:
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
            beside = {node.nodeset: node.number for node in sorted((leads & warm) - wants.keys())}
            for lead in leads & wants.keys():
                wants[lead] = wants[lead]._replace(minutes=minutes, beside=beside.get(lead.nodeset, -1))
