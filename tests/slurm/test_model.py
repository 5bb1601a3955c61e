"""The simulated Slurm against the real one: the same commands give the same sequence of states."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from shared.config.parsing import parse
from tests.simulation.slurm import SlurmModel
from tests.support.lab import cluster_with
from tidegate.controller.slurm.client import PLACEHOLDER_ADDRESS
from tidegate.local.processes import wait_for

pytestmark = pytest.mark.slurm
NODE = "lab-cpu-0"
CONFIG = cluster_with(cpu="machine_type: c2-standard-4, zones: us-central1-a, dynamic_nodes: 1").replace(
    "default: true", "default: true, suspend_time: 600"
)
# Each word is a state to set the node to, or a method of `Both`.
STORIES = {
    "a stockout, as the agent handles it": "submit power_down_asap allow requeue power_down_force drain idle resume",
    "a node that fails under a job with --no-requeue": "submit power_down_force resume",
    "a drain of a booting node": "submit drain power_down power_down_force resume",
    "a lost machine": "submit boot allow die requeue down power_down_force idle resume",
    "one job for each machine": "submit power_down_asap boot cancel die resume",
    "a cancelled boot": "submit cancel power_down power_down_force resume",
    "a reboot": "power_up boot reboot power_down die resume",
    "a pause, and a recovery": "drain idle power_down resume power_up boot down power_down die idle resume",
}


class Both:
    def __init__(self, lab):
        self.lab, self.clock, self.job = lab, SimpleNamespace(now=0.0), None
        self.model = SlurmModel(parse(CONFIG.encode(), ""), self.clock, lambda *_: None, lambda _: None)
        self.machine = SimpleNamespace(id="1", powered=True)
        self.scontrol("update", f"nodename={NODE}", f"nodeaddr={PLACEHOLDER_ADDRESS}")

    def scontrol(self, *words):
        self.lab.slurm("scontrol", *words)
        self.model.run(["scontrol", *words])

    def submit(self):
        self.job = self.model.submit(NODE, seconds=1e6, requeue=False)
        assert self.lab.submit("--no-requeue") == "1"
        self.lab.until(lambda: self.lab.job("1") == "CONFIGURING")
        # The two wait for different times after a requeue.
        self.lab.slurm("scontrol", "update", "partitionname=all", "state=down")

    def allow(self):
        self.scontrol("update", "jobid=1", "requeue=1")

    def requeue(self):
        self.scontrol("requeue", "1")

    def cancel(self):
        self.lab.slurm("scancel", "1")
        self.model.end(self.job, "cancelled")

    def boot(self):
        self.lab.post("/machines", name=NODE, zone="us-central1-a", labels={})
        address = self.lab.machines()[0]["addresses"][0]
        self.scontrol("update", f"nodename={NODE}", f"nodeaddr={address}")
        self.model.register(NODE, self.machine)

    def die(self):
        self.lab.post("/preempt", name=NODE, how="delete", audit=False)
        self.lab.until(lambda: not self.lab.machines())
        self.machine.powered = False

    def reboot(self):
        self.lab.slurm("scontrol", "reboot", NODE)
        self.model.reboot(self.model.nodes[NODE])

    def simulated(self):
        for _ in range(3):
            self.model.tick()
        return set(self.model.nodes[NODE].shown.split("+")), self.job and self.job.state.upper()

    def real(self):
        """The model has no COMPLETING, and gives a job whole nodes."""
        flags = set(self.lab.node(NODE).replace("mixed", "allocated").split("+")) - {"completing", "planned"}
        if "reboot_issued" in flags:  # the slurmd here lives on, and a word from it can lift the DOWN
            flags = flags - {"idle"} | {"down"}
        return flags, self.job and self.lab.job("1").replace("COMPLETING", "PENDING")


@pytest.mark.parametrize("story", STORIES)
def test_the_same_commands_give_the_same_states(start_lab, story):
    lab = start_lab(CONFIG)
    for hook in lab.ready["hooks"].values():
        Path(hook).write_text("#!/bin/sh\n")
    lab.post("/delivery", mode="hold")
    with lab.frozen("agent"):
        both = Both(lab)
        for step in STORIES[story].split():
            if hasattr(both, step):
                getattr(both, step)()
            else:
                reason = ['reason="why"'] * (step in ("down", "drain"))
                both.scontrol("update", f"nodename={NODE}", f"state={step}", *reason)
            expected = both.simulated()
            wait_for(lambda expected=expected: both.real() == expected, 60, every=0.15)
            assert (step, both.real()) == (step, expected)
