"""From a changed config to Slurm's files. tests/slurm/test_changes.py does the same with real Slurm."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from shared.nodes import Node
from tests.simulation.world import CONFIG
from tests.support.users import SLURM_USER, needs_root
from tidegate.cluster_file.loading import shapes_of
from tidegate.controller.disk import generated
from tidegate.controller.ledger.entries import Entry
from tidegate.controller.rollout import loaded_report, rendering, target
from tidegate.controller.rollout.draining import Rollout
from tidegate.controller.rollout.reloader import Reloader
from tidegate.controller.rollout.target import RolloutTarget
from tidegate.controller.slurm import site_conf
from tidegate.controller.slurm.client import SlurmError
from tidegate.controller.slurm.node_state import PAUSE_REASON, NodeState
from tidegate.local.processes import wait_for

OFF = NodeState(frozenset(["idle", "cloud", "powered_down"]))
DRAINED = NodeState(OFF.flags | {"drain"}, PAUSE_REASON)
BUSY = NodeState(frozenset(["allocated", "cloud"]))
SMALLER = CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 1")
CPU = [Node("cpu", number) for number in range(3)]


class Controller:
    def __init__(self, folder, version="22.05.8"):
        self.folder, self.version, self.jobs, self.commands, self.refuses = folder, version, "", [], None
        self.waiting = ""
        (folder / "slurm.conf").write_text("Include cloud.conf\n")
        self.reloader = Reloader(
            folder, folder / "slurm.conf", self.render, self.run, lambda: self.run(["restart"])
        )
        self.load(CONFIG)
        self.commands.clear()

    def render(self, wanted):
        theirs = site_conf.read(self.folder / "slurm.conf")
        return rendering.render(wanted, theirs, self.folder, shapes_of, True).in_folder(self.folder), []

    def run(self, command):
        if command[0] in ("restart", "scontrol"):
            self.commands.append(command[-1])
            if self.refuses and self.refuses in self.conf:
                raise SlurmError("no")
        if command[-1] == "--format=%P":
            return self.waiting
        return {"squeue": self.jobs, "sinfo": f"slurm {self.version}"}.get(command[0], "")

    def load(self, text):
        target.write(self.folder, RolloutTarget(config=text.encode()))
        self.reloader.step()
        return loaded_report.read(loaded_report.report(self.folder)).error

    @property
    def conf(self):
        return (self.folder / "cloud.conf").read_text()


@pytest.mark.parametrize(
    ("version", "commands"), [("22.05.8", ["restart", "reconfigure"]), ("24.11.5", ["reconfigure"])]
)
def test_slurm_is_reloaded_as_its_version_needs_and_only_for_a_change_to_its_files(
    tmp_path, version, commands
):
    controller = Controller(tmp_path, version)
    assert (controller.load(f"{CONFIG}cool_down: 5"), controller.commands) == ("", [])
    assert (controller.load(SMALLER), controller.commands) == ("", commands)
    assert "NodeName=lab-cpu-0 " in controller.conf


@pytest.mark.parametrize(
    ("jobs", "text"),
    [("7 batch lab-cpu-[0-1]\n", SMALLER), ("7 fresh theirs-1\n", CONFIG.replace("fresh:", "other:"))],
)
def test_even_with_no_layout_to_keep_it_a_busy_node_or_partition_is_not_removed(tmp_path, jobs, text):
    controller = Controller(tmp_path)
    controller.jobs, before = jobs, controller.conf
    assert "job 7 runs in or on" in controller.load(text)
    assert (controller.conf, controller.commands) == (before, [])


def test_a_removed_partition_is_closed_and_stays_for_as_long_as_a_job_waits_in_it(tmp_path):
    controller, renamed = Controller(tmp_path), CONFIG.replace("fresh:", "other:")
    controller.waiting = "batch,fresh\n"
    assert (controller.load(renamed), controller.commands[0]) == ("", "State=INACTIVE")
    assert 'PartitionName=fresh Nodes="" Default=NO State=INACTIVE' in controller.conf
    controller.waiting = "batch\n"
    controller.load(renamed.replace("dynamic_nodes: 3", "dynamic_nodes: 4"))
    assert "PartitionName=fresh" not in controller.conf


@needs_root
@pytest.mark.parametrize("planted", ["loads", "loads/lock"])
def test_the_service_writes_nothing_through_a_link_in_the_state_folder(tmp_path, planted):
    controller, roots = Controller(tmp_path), tmp_path / "roots"
    roots.mkdir()
    shutil.rmtree(tmp_path / "loads")
    (tmp_path / planted).parent.mkdir(exist_ok=True)
    (tmp_path / planted).symlink_to(roots / planted.removeprefix("loads").lstrip("/"))
    os.lchown(tmp_path / planted, SLURM_USER.pw_uid, -1)
    controller.load(SMALLER)
    assert list(roots.iterdir()) == []


def test_files_that_slurm_refuses_are_taken_back_and_not_tried_again(tmp_path, run):
    controller = Controller(tmp_path)
    controller.refuses, before = "NodeName=lab-cpu-0 ", controller.conf
    for _ in range(2):
        assert "the old ones are back" in controller.load(SMALLER)
        assert (controller.conf, controller.commands) == (before, ["restart", "restart", "reconfigure"])
    (tmp_path / "cluster.yaml").write_text(SMALLER)
    assert (
        "Slurm's files are out of date: slurmctld did not take" in run("status", "--state-dir", tmp_path).out
    )
    assert controller.load(CONFIG) == ""


def test_a_node_keeps_its_definition_until_it_is_off_and_drained_and_stays_drained_until_slurm_has_the_new(
    tmp_path,
):
    controller, now = Controller(tmp_path), loaded_report.read(loaded_report.report(tmp_path)).at

    def step(*states):
        """With a new agent each time, which knows only what is on disk."""
        transition = Rollout(tmp_path)
        transition.config = CONFIG.replace(
            "cpu: {machine_type: c2-standard-4", "cpu: {machine_type: c2-standard-8"
        ).encode()
        leaving = transition.leaving(now)
        transition.advance(dict(zip(CPU, states, strict=True)), {}, now)
        return sorted(node.number for node in leaving)

    def sizes():
        controller.reloader.step()
        return re.findall(r"NodeName=lab-cpu-(\S+) State=CLOUD CPUs=(\d+)", controller.conf)

    assert (step(BUSY, OFF, DRAINED), sizes()) == ([0, 1, 2], [("[0-2]", "4")])
    assert step(BUSY, DRAINED, DRAINED) == step(BUSY, DRAINED, DRAINED) == [0, 1, 2]
    assert sizes() == [("[1-2]", "8"), ("0", "4")]
    assert (step(BUSY, OFF, OFF), step(DRAINED, OFF, OFF), sizes()) == ([0], [0], [("[0-2]", "8")])
    assert step(DRAINED, OFF, OFF) == []


def test_a_removed_partition_stays_for_a_busy_slice_with_all_its_hosts_and_takes_no_new_job(tmp_path):
    controller, transition = Controller(tmp_path), Rollout(tmp_path)
    transition.config = re.sub(r"  (tpu|batch):.*\n", "", CONFIG).encode()
    transition.leaving(0)
    transition.advance({Node("tpu", 0): DRAINED, Node("tpu", 1): BUSY} | dict.fromkeys(CPU, DRAINED), {}, 0)
    controller.reloader.step()
    assert re.search(r"PartitionName=batch Nodes=lab-tpu-\[0-1\] Default=NO .* State=DRAIN", controller.conf)


def test_a_node_that_is_wanted_up_is_kept_though_a_reading_leaves_it_out(tmp_path):
    Controller(tmp_path)
    transition = Rollout(tmp_path)
    transition.config = SMALLER.encode()
    transition.leaving(0)
    transition.advance({}, {CPU[2]: Entry(stamp=1)}, 0)
    assert target.read(tmp_path).kept_nodes == {CPU[2]}


def test_where_no_one_reloads_slurm_no_node_is_drained(tmp_path):
    transition = Rollout(tmp_path)
    for text in (CONFIG, SMALLER):
        transition.config = text.encode()
        assert not transition.leaving(0)


def test_the_service_restarts_slurmctld_through_systemd_and_leaves_the_state_folder_to_its_owner(tmp_path):
    for name, text in {"systemctl": f'echo "$@" >>{tmp_path}/log', "sinfo": "echo slurm 22.05.8", "squeue": "", "scontrol": ""}.items():  # fmt: skip
        generated.write(tmp_path / name, f"#!/bin/sh\n{text}\n")
    (tmp_path / "slurm.conf").write_text("Include cloud.conf\n")
    (state := tmp_path / "state").mkdir()
    target.write(state, wanted := RolloutTarget(config=CONFIG.encode()))
    for path in (state, *state.iterdir()):
        os.chown(path, os.geteuid() or 1_234, -1)
    words = ["controller", "reload", "--state-dir=.", f"--slurm-conf={tmp_path}/slurm.conf", "--unit=ctld"]
    env = {**os.environ, "PATH": f"{tmp_path}:{os.defpath}"}
    with subprocess.Popen([sys.executable, "-m", "tidegate", *words], env=env, cwd=state) as process:
        wait_for(lambda: loaded_report.report(state).exists() or process.poll() is not None, 150)
        process.terminate()
    assert (loaded_report.read(loaded_report.report(state)).layout, process.returncode) == (wanted.digest, 0)
    assert (tmp_path / "log").read_text() == "restart ctld\n"
    assert {path.stat().st_uid for path in loaded_report.folder(state).iterdir()} == {state.stat().st_uid}
