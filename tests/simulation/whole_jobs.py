"""No machine that was made for a job of several nodes is given to Slurm until all of them have had one."""

from collections import defaultdict

from tests.simulation.waivers import generation


class WholeJobs:
    def __init__(self, world):
        self._world = world
        self._peers = {}  # by node and stamp: those that came with it in every event
        self._published = {}  # by stamp: when it first was
        self._newest = {}  # stamp, by node
        self._failed = set()  # the jobs that have been told so
        self._ran_until = {}  # by node's name: when a machine of it last stopped

    def see_power(self, machine):
        if not machine.powered:
            self._ran_until[self._world.lead_of(machine)] = self._world.time.now

    def see_wants(self, wants):
        jobs = defaultdict(set)
        for node, want in wants.items():
            self._newest[node] = max(want.stamp, self._newest.get(node, 0))
            self._published.setdefault(want.stamp, self._world.time.now)
            if want.up:
                jobs[want.stamp, want.job].add(node)
        for (stamp, job), nodes in jobs.items():
            peers = frozenset(nodes if job else ())
            narrowed = {known: known & peers for known in {self._peers.get((n, stamp), peers) for n in nodes}}
            for node in nodes:
                self._peers[node, stamp] = narrowed[self._peers.get((node, stamp), peers)]

    def _job(self, item):
        return self._peers.get((item.node, item.stamp), frozenset()), item.stamp

    def _was_made_for(self, up):
        """Slurm may already have one that was made for an earlier stamp of its node."""
        machine = self._world.cloud.machines.get(up.machine)
        label = generation(machine.labels) if machine else 0
        earlier = label != up.stamp and (up.node, label) in self._peers
        return label and not earlier and machine.created >= self._published.get(up.stamp, float("inf"))

    def lacking(self, feedback):
        """The nodes for which these items should have waited."""
        machines = self._world.cloud.machines
        self._failed.update(self._job(item) for item in feedback if item.kind in ("failed", "lost"))
        jobs = {self._job(item) for item in feedback if item.kind == "up" and self._was_made_for(item)}
        awaited = {(peer, stamp) for peers, stamp in jobs - self._failed for peer in peers}
        running = {self._world.lead_of(each) for each in machines.values() if each.powered} if awaited else ()
        names = ((node.name("lab"), stamp) for node, stamp in awaited if self._newest[node] == stamp)
        return sorted(
            name
            for name, stamp in names
            if name not in running and self._ran_until.get(name, 0) < self._published[stamp]
        )
