"""The product's own hooks, agent and functions, between the Slurm model and the local cloud, on one clock."""

import json
import random
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from functions.fleets import tpus
from shared import nodes
from tests.simulation.boots import Boots
from tests.simulation.configs import (
    CONFIG,
    LARGE,
    LIMITED,
    PRESERVED,
    QUEUED,
    SPREAD,
    WITH_STATIC,
    cluster_of,
    config,
)
from tests.simulation.controller import Controller
from tests.simulation.functions import Functions
from tests.simulation.promises import Promises
from tests.simulation.rollouts import Rollouts
from tests.simulation.scheduler import Scheduler
from tests.simulation.slurm import SlurmModel
from tests.simulation.weather import Losing, Weather
from tests.support.memory import MemoryDocuments
from tidegate.controller.ledger.journal import Journal
from tidegate.controller.reporting import status
from tidegate.local.compute import Compute
from tidegate.local.control import resources
from tidegate.local.scenario import Capacity, Failure, Scenario
from tidegate.local.tpu import Tpu
from tidegate.sandbox import defaults

__all__ = ["CONFIG", "LARGE", "LIMITED", "PRESERVED", "QUEUED", "SPREAD", "WITH_STATIC", "Losing", "Weather", "World", "cluster_of", "config"]  # fmt: skip

CLEANUP_SECONDS = 300
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # where fsync costs nothing


class World:
    def __init__(self, config=CONFIG, seed=0, check_replies=True, skew=0.0, changing=False):
        self.cluster = cluster_of(config)
        self.chance = random.Random(seed)
        self.weather = Weather()
        self.skew = skew  # how far the controller's clock is ahead of Google's
        self.time = Scheduler()
        self.cloud = Scenario(lambda: self.time.now)
        self.cloud.settings.create_s = self.cloud.settings.delete_s = 1.0
        self.boots = Boots(self)
        self.cloud.on_power = self._see_power
        self.compute, self.tpu = Compute(self.cloud), Tpu(self.cloud)
        defaults.furnish(self.compute.catalog, self.cluster)
        self.documents = MemoryDocuments()
        self.controller = Controller(self)
        self.slurm = SlurmModel(self.cluster, self.time, self.controller.run_hook, self.boots.machine_at)
        self.promises = Promises(self)
        self.published = []
        self.published_at = {}  # by the message
        self.cleanups = []
        self.redeliver = True  # a message whose function failed
        self.runs = Counter()  # of each function, under way now
        self.functions = Functions(self, check_replies)
        self._folder = tempfile.TemporaryDirectory(dir=_MEMORY)
        self.state_dir = Path(self._folder.name)
        self.journal = Journal(self.state_dir)
        self.rollouts = Rollouts(self, config) if changing else None
        self.start_agent()
        self.time.every(1.0, self._tick)
        self.time.every(CLEANUP_SECONDS, lambda: self.deliver("cleanup"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.time.close()
        self._folder.cleanup()

    # For tests to act and look with.

    def run(self, seconds):
        self.time.run(seconds)

    def until(self, condition, seconds=900):
        assert self.time.run(seconds, condition), f"not so after {seconds} s:\n{self.describe()}"

    def running_job(self, nodes, seconds=1e6):
        job = self.slurm.submit(nodes, seconds=seconds)
        self.until(lambda: job.state == "running")
        return job

    def machines(self, prefix="lab-"):
        return [machine for machine in self.cloud.machines.values() if machine.name.startswith(prefix)]

    def resources(self, *kinds):
        return [each for each in resources(self.compute, self.tpu) if not kinds or each["kind"] in kinds]

    def queue(self):
        return [each for each in self.resources() if each["state"] in ("ACCEPTED", "WAITING_FOR_RESOURCES")]

    def ids(self):
        return sorted(machine.id for machine in self.machines() if machine.powered)

    def calls(self, *methods):
        return sum(call["method"] in methods for call in self.cloud.calls)

    def controller_time(self):
        return self.time.now + self.skew

    def status(self):
        return status.read(self.cluster, self.state_dir, self.controller_time())

    def limit(self, **rule):
        self.cloud.limit(Capacity(**rule))

    def refuse(self, **rule):
        self.cloud.failures.append(Failure(**rule))

    def plant(self, name, zone="us-central1-a", labels=None, nics=1):
        labels = {"tidegate-cluster": "lab"} if labels is None else labels
        return self.compute.plant(self.cluster.project, zone, name, labels, nics)

    def copy(self, machine, name, zone="us-central1-a"):
        """As an admin would, labels and all."""
        self.promises.copies.add(copy := self.plant(name, zone, dict(machine.labels)))
        self.compute.disks[zone, name]["labels"] = dict(machine.labels)
        return copy

    def lose(self, machine, how="preempt", audit=True):
        entry = (self.compute if machine.kind == "vm" else self.tpu).lose(machine, how)
        if audit:
            self.publish("instance-lost", json.dumps(entry).encode())

    def wipe_firestore(self):
        self.documents.stored.clear()
        self.promises.waivers.firestore_was_emptied()

    def set_ledger(self, content=b""):
        self.journal.path.write_bytes(content)

    def hook(self, name, hostlist, jobs=()):
        self.controller.hook(name, hostlist, jobs)

    @property
    def agent(self):
        return self.controller.agent

    def start_agent(self):
        self.controller.start_agent()

    def kill_agent(self):
        self.controller.kill_agent()

    def kill_functions(self):
        self.functions.kill()

    def call(self, service, method, params, body=None):
        return self.functions.call(service, method, params, body)

    def reconfigure(self, config):
        """At once, and without Slurm. `rollouts` takes the long way."""
        self.cluster = self.agent.cluster = cluster_of(config)

    def describe(self):
        lines = [f"{n.name}: {n.state} {n.reason!r} {n.address}" for n in self.slurm.nodes.values()]
        lines += [f"job {job.id}: {job.state} {[n.name for n in job.nodes]}" for job in self.slurm.jobs]
        lines += [
            f"{m.name} {m.zone} {m.status} {m.labels} {m.addresses}" for m in self.cloud.machines.values()
        ]
        lines += [
            f"{path}: {each.fields}" for path, each in self.documents.stored.items() if "remov" not in path
        ]
        return "\n".join([*lines[:60], *map(str, self.resources()), *map(str, self.status().nodes[:20])])

    def lead_of(self, machine):
        return tpus.node_name(machine.name)

    def hosts_of(self, machine):
        lead = nodes.parse("lab", tpus.node_name(machine.name))
        count = len(machine.addresses) if machine.kind == "tpu" else 1
        names = [f"lab-{lead.nodeset}-{lead.number + offset}" for offset in range(count)] if lead else []
        return [name for name in names if name in self.slurm.nodes]

    # What joins the parts.

    def _tick(self):
        self.cloud.advance()
        self.promises.check_limits()
        self.boots.tick()
        self.slurm.tick()

    def _see_power(self, machine):
        self.boots.see_power(machine)
        self.promises.whole_jobs.see_power(machine)

    def read_config(self):
        """As a function does."""
        return self.rollouts.for_a_function() if self.rollouts else self.cluster

    def publish(self, channel, data):
        self.published.append((channel, data))
        self.published_at.setdefault(data, self.time.now)
        self.promises.check_message(channel, data)
        for delay in self.weather.message_delays(channel):
            self.deliver(channel, data, delay)

    def deliver(self, channel, data=b"", delay=0.0, attempt=1):
        if channel == "feedback":
            self.time.after(delay, partial(self.controller.feed_back, data))
        else:
            self.time.spawn(partial(self.functions.invoke, channel, data, attempt), delay)

    def outside(self, caller, count, what, effect, *args):
        """Every call that leaves the product's code comes through here."""
        count[0] += 1
        number = count[0]
        self.time.sleep(0.02)
        self.weather.before_call(caller, number, what)
        try:
            result = effect(*args)
        finally:
            self.weather.after_call(caller, number, what)
        return result
