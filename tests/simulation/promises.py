"""The promises, watched from outside the product: only through Slurm, the cloud and the messages."""

from contextlib import contextmanager

from shared.messages import decode_feedback


class Broken(AssertionError):
    pass


def _generation(machine):
    text = machine.labels.get("tidegate-generation", "")
    return int(text) if text.isdigit() and machine.labels.get("tidegate-cluster") == "lab" else 0


class Promises:
    def __init__(self, world):
        self._world = world
        self.wiped = False  # then `gone` and the bulk limit cannot know of creates that are under way
        self.strays_possible = False  # likewise, when a create can be sent after its attempt has ended
        self.drains = {}  # node -> the admin's reason, once the agent has had the chance to see it
        self.new_drains = {}
        self._asked = {}
        self._gone = {}
        world.slurm.on_job_killed = self._check_killed

    def _require(self, holds, promise):
        if not holds:
            raise Broken(f"{promise}\n{self._world.describe()}")

    @contextmanager
    def watch_call(self, method):
        """Around one of the product's calls to Compute or the TPU API."""
        world = self._world
        if not method.endswith(("delete", "deleteInstances", "stop", "bulkInsert")):
            yield
            return
        before = {machine: (machine.status, machine.powered) for machine in world.cloud.machines.values()}
        yield
        for machine in world.cloud.machines.values():
            if machine not in before:
                self._check_created(machine)
            elif before[machine][0] != machine.status:
                self._check_deleted(machine, was_live=before[machine][1])

    def _check_created(self, machine):
        world = self._world
        if not self.wiped and not self.strays_possible:
            self._require(
                _generation(machine) > self._gone.get(machine.name, 0), f"{machine.name} came after `gone`"
            )
            self._require(
                len(world.compute.creating) <= world.cluster.limits.bulk_operations,
                "too many bulk operations",
            )

    def check_limits(self):
        """Planted machines are left out: no limit can keep them away."""
        limits = self._world.cluster.limits
        if self.wiped or self.strays_possible or not limits.given():
            return
        made = [m for m in self._ours() if _generation(m)]
        used = {
            "nodes": sum(len(m.addresses) if m.kind == "tpu" else 1 for m in made),
            "vcpus": sum(int(m.machine_type.rpartition("-")[2]) for m in made if m.kind == "vm"),
            "gpus": sum(gpu["acceleratorCount"] for m in made for gpu in m.spec.get("guestAccelerators", ())),
            "tpu_chips": sum(4 * len(m.addresses) for m in made if m.kind == "tpu"),
        }
        self._require(
            all(used[key] <= most for key, most in limits.given().items()), f"over the limits: {used}"
        )

    def _ours(self):
        """But for the stopped TPUs that the config preserves."""
        kept = tuple(f"lab-{name}-" for name, each in self._world.cluster.nodesets.items() if each.preserve)
        return [
            m
            for m in self._world.cloud.machines.values()
            if m.labels.get("tidegate-cluster") == "lab"
            and not (m.status == "STOPPED" and m.name.startswith(kept))
        ]

    def _check_deleted(self, machine, was_live):
        self._require(
            machine.labels.get("tidegate-cluster") == "lab", f"{machine.name} is not ours, but was deleted"
        )
        for node in self._world.slurm.nodes.values() if was_live else ():
            in_use = machine is (node.machine or node.given) and not node.let_go
            self._require(not in_use, f"a busy node was deleted: {node.name}")

    def _check_killed(self, job):
        healthy = job.state == "running" and all(node.machine.powered for node in job.nodes)
        self._require(not healthy, f"the healthy job {job.id} was killed")

    def check_feedback(self, data):
        for item in decode_feedback("lab", data)[0]:
            if item.kind == "gone" and not self.wiped and not self.strays_possible:
                name = item.node.name("lab")
                self._gone[name] = max(item.stamp, self._gone.get(name, 0))
                left = [m for m in self._ours() if m.name == name and 0 < _generation(m) < item.stamp]
                self._require(not left, f"`gone` was said while {name} had a machine")

    def drain(self, name, reason):
        self._world.slurm.update(name, "drain", reason)
        self.new_drains[name] = self._asked[name] = reason

    def watch_pass(self, reconcile, *args):
        """A drain that Slurm clears before the agent's next reading is a known limit, and is not watched."""
        nodes, pending = self._world.slurm.nodes, dict(self.new_drains)
        result = reconcile(*args)
        for name, reason in pending.items():
            if (
                self.new_drains.pop(name, None)
                and "drain" in nodes[name].flags
                and nodes[name].reason == reason
            ):
                self.drains[name] = reason
        return result

    def _unwanted(self):
        world = self._world
        machines = [
            m for m in self._ours() if all(world.slurm.nodes[name].let_go for name in world.hosts_of(m))
        ]
        return {m.id for m in machines} | {
            d["id"] for d in world.compute.disks.values() if "users" not in d and d["labels"]
        }

    def _left_down(self, node):
        """Slurm set it down under an admin's drain that the agent never saw, so it keeps the admin's reason."""
        return (
            node.name not in self.drains and node.base == "down" and node.reason == self._asked.get(node.name)
        )

    def _at_rest(self):
        world, wanted = self._world, 0
        for node in world.slurm.nodes.values():
            if self._left_down(node):
                continue
            if node.name in self.drains:
                if "drain" not in node.flags or node.reason != self.drains[node.name]:
                    return False
                wanted += bool(node.static and not node.let_go and world.machines(node.name))
            elif (node.static and not (node.state == "idle" and node.machine.powered)) or (
                not node.static and node.state != "idle+powered_down"
            ):
                return False
            else:
                wanted += node.static
        left = self._unwanted() or (world.resources() and not wanted)
        return len(self._ours()) == wanted and not left and not +world.runs

    def settle(self):
        """With the faults over: nothing stays leaked, every job runs, and every node ends up usable."""
        world = self._world
        leaked = self._unwanted()
        # The next sync, and two clean-ups.
        cleared = world.time.run(60 + 2 * 300, lambda: not leaked & self._unwanted())
        self._require(cleared, "something leaked")

        def blocked(job):
            return (
                sum(node.name not in self.drains and not self._left_down(node) for node in job.candidates)
                < job.count
            )

        def finished():
            # Also those that the agent put back though it need not have seen them.
            self.drains |= {
                n.name: n.reason
                for n in world.slurm.nodes.values()
                if n.reason == self._asked.get(n.name)
                and n.name not in self.new_drains
                and "drain" in n.flags
                and "power_down" not in n.flags
                and not n.job
            }
            for job in world.slurm.jobs:
                if job.state == "pending" and blocked(job):
                    world.slurm.end(job, "cancelled")
            return all(job.state in ("done", "cancelled") for job in world.slurm.jobs)

        self._require(world.time.run(3_000, finished), "a job never ran")
        self._require(
            world.time.run(900, self._at_rest), "a node is stuck, a drain was lost, or something leaked"
        )
