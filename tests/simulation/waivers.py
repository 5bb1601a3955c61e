"""The machines and operations that the known limits excuse from the limits and from `gone`. All others are watched."""

from functions.planning.attempts import RESEND_AFTER


def generation(labels):
    text = labels.get("tidegate-generation", "")
    return int(text) if text.isdigit() and labels.get("tidegate-cluster") == "lab" else 0


class Waivers:
    def __init__(self, world):
        self._world = world
        self.highest_stamp = 0  # that has been published
        self._forgotten = 0  # the highest that had been, when Firestore was last emptied
        self._machines = set()
        self._seen = set()  # the machines that there were then
        self._operations = set()
        self._generations = {}  # by bulk operation
        self._requests = set()
        self._unanswered = {}  # the zone of each bulk request that has no operation yet
        self._uncounted = set()  # those of them whose zone has been dead

    def firestore_was_emptied(self):
        self._forgotten = self.highest_stamp
        self._seen = set(self._world.cloud.machines.values())
        self.look()

    def look(self):
        """A machine that Firestore has forgotten is excused once a listing could have missed it."""
        cloud = self._world.cloud
        settings, nodesets = cloud.settings, self._world.cluster.nodesets.values()
        has_tpus = self._forgotten and any(each.kind == "tpu" for each in nodesets)
        for machine in cloud.machines.values() if self._forgotten else ():
            lagging = machine.kind == "vm" and cloud.now() < machine.created + settings.list_lag_s
            hidden = lagging or machine not in self._seen or machine.zone in settings.unreachable_zones
            hidden |= machine.kind == "tpu" and not has_tpus  # then only a clean-up lists them
            if hidden and generation(machine.labels) <= self._forgotten:
                self._machines.add(machine)
        if settings.unreachable_zones:
            self._stop_counting(settings.unreachable_zones)
            self._stop_counting(self._former_zones() if settings.outage_fails_lists else ())

    def _former_zones(self):
        """They have left the config, so only a listing of all zones covers them."""
        used = {
            zone
            for each in self._world.cluster.managed.values()
            if each.kind != "tpu"
            for zone in each.all_zones
        }
        return {zone for _, zone in self._generations.values() if zone} - used

    def _stop_counting(self, zones):
        creating = self._world.compute.creating
        self._operations.update(name for name in creating if self._generations[name][1] in (*zones, None))
        self._uncounted.update(
            request for request, zone in self._unanswered.items() if zone in (*zones, None)
        )

    def call_failed(self, params):
        """An operation that cannot be read stops counting."""
        self._operations.add(params.get("operation"))

    def listing_failed(self, params):
        """A zone that fails its own listing cannot be told from a dead one."""
        zone = params.get("zone") or params.get("parent", "").rpartition("/")[2]
        if "zone" in params:
            self._stop_counting([zone])
        machines = self._world.cloud.machines.values() if self._forgotten else ()
        self._machines.update(
            m for m in machines if m.zone == zone and generation(m.labels) <= self._forgotten
        )

    def is_stray(self, params, stalled):
        """A request that another run has sent since, from a function that froze after it had stored its plan."""
        request = params.get("requestId") or params.get("nodeId")
        repeated = request in self._requests
        self._requests.add(request)
        if "requestId" in params and not repeated:
            self._unanswered[request] = params.get("zone")
            self.look()
        return bool(request) and repeated and stalled >= RESEND_AFTER

    def note_create(self, params, body, machines, operations, stray):
        for name in operations:
            self._generations[name] = generation(body["instanceProperties"]["labels"]), params.get("zone")
        self._unanswered.pop(params.get("requestId"), None)
        if params.get("requestId") in self._uncounted:
            self._operations.update(operations)
        if stray:
            self._machines.update(machines)
            self._operations.update(operations)
        self.look()

    def was_forgotten(self, stamp):
        return stamp <= self._forgotten

    def excuses(self, machine):
        return machine in self._machines

    def counted_operations(self):
        return [
            name
            for name in self._world.compute.creating
            if name not in self._operations and self._generations[name][0] > self._forgotten
        ]
