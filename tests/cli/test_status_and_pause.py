import json
import os
import pty
import re
import subprocess
import sys

import pytest
import typer

from tests.simulation.world import CONFIG, WITH_STATIC, Losing, config
from tidegate.cli.app import app
from tidegate.controller import hook
from tidegate.controller.ledger.journal import Journal


def test_status_counts_each_state_with_limits_and_the_age_of_the_last_sync_and_clean_up(start):
    world = start(config(cpu="limits: {vcpus: 8}", tpu="queued: true", rest="limits: {nodes: 6}"))
    assert "last sync never, last clean-up never" in world.tidegate("status").out
    world.limit(machine_type="v3-16", available=0, message="[/none] left")
    world.running_job("lab-cpu-[0-1]")
    world.slurm.submit("lab-tpu-[0-1]")
    world.run(310)
    world.weather = Losing("resume", "sync")
    world.slurm.submit("lab-one-0")
    world.run(2)
    report = world.tidegate("status", "--json").json
    counts = {
        n["name"]: [n[key] for key in ("wanted", "launching", "queued", "up")] for n in report["nodesets"]
    }
    assert counts == {"cpu": [2, 0, 0, 2], "one": [1, 1, 0, 0], "tpu": [2, 0, 2, 0]}
    assert world.time.now - report["last_sync"] < 62 and world.time.now - report["last_cleanup"] < 30
    text = world.tidegate("status").out
    assert "5 of 6 nodes" in text and re.search(
        r"^cpu +3 +2 +0 +0 +2 +0 +0 +8 of 8 vCPUs$", text, re.MULTILINE
    )
    assert not report["troubles"]
    world.run(700)
    assert "have finished no sync for 10 minutes" in world.tidegate("status").out


def test_the_last_failure_has_the_time_at_which_it_was_first_heard(start):
    world = start()
    world.limit(available=0, message="none left")
    world.weather.slurm_output = lambda _: "garbled"  # so the node stays failed, and each sync repeats that
    world.slurm.submit("lab-cpu-0")
    world.until(lambda: world.status().nodesets[0].last_failure)
    heard = world.time.now
    world.run(190)
    cpu, one, _ = world.tidegate("status", "--json").json["nodesets"]
    assert (cpu["last_failure_at"], one["last_failure_at"]) == (pytest.approx(heard, abs=2), None)
    assert re.search(r"last failure at [-\d: ]+ \(3 min ago\): .*none left", world.tidegate("status").out)


def test_a_paused_nodeset_gets_no_machine_while_its_jobs_and_the_other_nodesets_go_on(start):
    world = start()
    running = world.running_job("lab-cpu-0")
    assert not world.tidegate("pause", "cpu", "--reason", 'over "budget"\n[b]').error
    world.run(15)
    waiting = world.slurm.submit("lab-cpu-1", seconds=1e6)
    world.running_job("lab-one-0")
    world.start_agent()
    world.run(2_000)
    assert (running.state, waiting.state, len(world.machines())) == ("running", "pending", 2)
    assert re.search(r'paused by \S+: over "budget" \[b\]$', world.slurm.nodes["lab-cpu-1"].reason)
    assert "`tidegate unpause` ends that" in world.tidegate("why", "lab-cpu-1").out
    assert not world.tidegate("unpause", "cpu").error
    world.until(lambda: waiting.state == "running", 60)


def test_a_paused_cluster_replaces_no_static_node_and_keeps_an_admins_drain(start):
    world = start(WITH_STATIC)
    world.until(world.machines)
    world.promises.drain("lab-cpu-2", "bad disk")
    world.run(30)
    world.tidegate("pause")
    world.lose(world.machines()[0])
    world.run(600)
    assert not world.machines()
    assert "the whole cluster is paused" in world.tidegate("unpause", "one").error
    assert "did you mean" in world.tidegate("pause", "cpus").error
    world.tidegate("unpause")
    world.until(world.machines, 60)
    assert world.slurm.nodes["lab-cpu-2"].reason == "bad disk"


def test_unpause_also_ends_a_cool_down(start):
    world = start(config(rest="cool_down: 5000"))
    world.limit(available=0)
    job = world.slurm.submit("lab-cpu-0", seconds=1e6)
    world.until(lambda: job.requeues and not world.status().nodes)
    world.limit(available=None)
    world.tidegate("unpause", "cpu")
    world.until(lambda: job.state == "running", 200)


@pytest.mark.parametrize("command", ["why lab-cpu-0", "pause", "unpause", "usage"])
def test_off_the_controller_a_command_says_where_to_run_it(run, tmp_path, command):
    (tmp_path / "cluster.yaml").write_text(CONFIG)
    assert "run this on the controller" in run(*command.split(), "--state-dir", tmp_path / "none").error


@pytest.fixture
def command(tmp_path):
    (tmp_path / "cluster.yaml").write_text(CONFIG)
    return [
        sys.executable,
        "-m",
        "tidegate",
        "status",
        f"--config={tmp_path}/cluster.yaml",
        f"--state-dir={tmp_path}",
    ]


def test_watch_gives_a_pipe_a_report_at_each_change(command, tmp_path):
    with subprocess.Popen([*command, "--watch", "--json"], stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["nodes"] == []
            hook.record(Journal(tmp_path), "resume", "lab-cpu-0", [], 1.0)
            assert json.loads(process.stdout.readline())["nodes"][0]["state"] == "launching"
        finally:
            process.kill()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_watch_redraws_a_terminal_in_colour_unless_told_not_to(command, tmp_path, no_color):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color, "COLUMNS": "100", "LINES": "30"}
    with (
        subprocess.Popen([*command, "--watch"], stdout=theirs, env=env) as process,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = screen.read(65_536)
        hook.record(Journal(tmp_path), "resume", "lab-cpu-0", [], 1.0)
        while b"lab-cpu-0" not in shown:
            shown += screen.read(65_536)
        process.kill()
    assert bool(re.search(rb"\x1b\[3\dm", shown)) is not bool(no_color)


def test_every_command_has_an_example_in_its_help():
    def leaves(command, path):
        if not hasattr(command, "commands"):
            yield " ".join(path), command.help
        for name, each in getattr(command, "commands", {}).items():
            yield from leaves(each, [*path, name])

    helps = dict(leaves(typer.main.get_command(app), ["tidegate"]))
    assert len(helps) > 20
    assert [name for name, text in helps.items() if name not in text.partition("Example:")[2]] == []


def test_the_shell_completes_commands():
    env = {
        **os.environ,
        "_TIDEGATE_COMPLETE": "complete_bash",
        "COMP_WORDS": "tidegate un",
        "COMP_CWORD": "1",
    }
    assert (
        subprocess.run([sys.executable, "-m", "tidegate"], env=env, capture_output=True).stdout
        == b"unpause\n"
    )
