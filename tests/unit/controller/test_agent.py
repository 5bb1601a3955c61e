"""What the agent publishes, and when, with a Slurm that only says which nodes are booting."""

import json
import random
from types import SimpleNamespace

import pytest

from shared.clock import Clock
from shared.config.parsing import parse
from shared.messages import Answer, Feedback, decode_event, encode_answer
from shared.nodes import Node
from tests.support.lab import config
from tidegate.controller import hook
from tidegate.controller.agent.agent import Agent
from tidegate.controller.ledger.journal import Journal
from tidegate.controller.ledger.ledger import Ledger
from tidegate.controller.reconcile import reconciler

CLUSTER = parse(config("dynamic_nodes: 200").encode(), "")


@pytest.fixture
def rig(tmp_path):
    rig = SimpleNamespace(now=1_000.0, events=[], commands=[], shown="allocated+cloud+powering_up")

    def run(command):
        rig.commands.append(command[0])
        if command[0] == "sinfo":
            return f"{rig.shown}|lab-cpu-0|none{command[-1].rpartition(':')[2]}\n"
        return "UNLIMITED lab-cpu-[0-1]\n" if "--states=CONFIGURING" in command else ""

    def resume(hosts, *jobs):
        jobs, whole = hook.read_jobs(json.dumps({"jobs": jobs}).encode())
        hook.record(Journal(tmp_path), "resume", hosts, jobs, rig.now, whole)
        rig.agent.publish_changes()
        return rig.events[-1].wants

    def publish(_, data):
        rig.events.append(decode_event("lab", data))

    clock = Clock(lambda: rig.now, lambda _: None, random.Random(0))
    rig.agent, rig.resume = Agent(CLUSTER, tmp_path, run, publish, clock, rig.now), resume
    return rig


def test_an_empty_resume_is_published_after_five_minutes_with_no_other(rig):
    def after(seconds):
        rig.now += seconds
        rig.events.clear()
        rig.agent.keep_warm()
        return [(event.kind, event.wants) for event in rig.events]

    assert [after(299), after(1), after(200)] == [[], [("resume", {})], []]
    rig.resume("lab-cpu-0")
    assert after(299) == []
    rig.agent.publish_sync()
    assert after(1) == [("resume", {})]


@pytest.mark.parametrize(
    ("job", "commands", "beside"),
    [
        ({"nodes_alloc": "lab-cpu-1", "nodes_resume": "lab-cpu-1"}, [], -1),
        ({"nodes_alloc": "lab-cpu-[0-1]", "nodes_resume": "lab-cpu-1"}, ["squeue"], 0),
        ({"nodes": "lab-cpu-1"}, ["squeue"], 0),
    ],
)
def test_slurm_is_asked_for_a_jobs_other_nodes_only_if_it_may_have_some(rig, job, commands, beside):
    up = Feedback("up", Node("cpu", 0), rig.resume("lab-cpu-0")[Node("cpu", 0)].stamp, "1", ("10.0.0.1",))
    rig.agent.receive(*encode_answer("lab", Answer([up], rig.now, [])))
    rig.agent.reconcile()
    rig.commands.clear()
    wants = rig.resume("lab-cpu-1", {"job_id": 7, **job})
    assert (rig.commands, [want.beside for want in wants.values()]) == (commands, [beside])


def test_a_resume_during_a_comparison_is_published_at_once_and_is_not_undone_by_it(
    rig, monkeypatch, tmp_path
):
    rig.resume("lab-cpu-0")
    rig.shown, compare, stamps = "idle+cloud+powering_down", reconciler.compare, []

    def interrupted(*given):
        stamps.append(rig.resume("lab-cpu-0")[Node("cpu", 0)].stamp)
        return compare(*given)

    monkeypatch.setattr(reconciler, "compare", interrupted)
    assert rig.agent.reconcile()
    entry = Ledger(tmp_path).peek(CLUSTER).entries[Node("cpu", 0)]
    assert entry.up and [entry.stamp] == stamps


def test_very_many_jobs_share_a_line_of_the_log(rig, log_entries):
    rig.resume("lab-cpu-[0-199]", *({"job_id": n + 1, "nodes": f"lab-cpu-{n}"} for n in range(200)))
    assert [(each["node"], each["jobs"]) for each in log_entries()] == [("lab-cpu-[0-199]", [*range(1, 201)])]
