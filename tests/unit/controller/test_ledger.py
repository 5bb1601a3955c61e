import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from shared.config.parsing import parse
from shared.nodes import Node
from tests.support.tools import ROOT
from tidegate.controller import hook
from tidegate.controller.ledger.journal import Journal
from tidegate.controller.ledger.ledger import Ledger, LedgerError
from tidegate.controller.slurm_config import hooks

SAMPLES = ROOT / "tests/samples"
CLUSTER = parse(
    b"""{name: lab, project: my-project, region: us-east1, partitions: {}, nodesets: {
      cpu: {machine_type: n2-standard-2, zones: us-east1-b, dynamic_nodes: 5000},
      tpu: {kind: tpu, accelerator_type: v6e-16, runtime_version: r, zones: us-east1-b, dynamic_nodes: 8}}}""",
    "",
)


def entries(folder):
    return Ledger(folder).peek(CLUSTER).entries


@pytest.fixture
def resume_hook(tmp_path):
    """The real script, with a FIFO open as if an agent were running."""
    path = tmp_path / "hook"
    path.write_text(hooks.script("resume", tmp_path, "unused.yaml", {}))
    path.chmod(0o755)
    os.mkfifo(tmp_path / "agent.wake")
    fifo = os.open(tmp_path / "agent.wake", os.O_RDWR)
    yield path
    os.close(fifo)


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("resume-one-job.json", [(1, "n[1-3]")]),
        ("resume-no-job.json", []),
        ("resume-hetjob.json", [(3, "n4"), (4, "n[5-6]")]),
        ("resume-array-and-partial.json", [(1, "n1"), (5, "n2"), (6, "n2"), (7, "n3"), (2, "n3")]),
        ("resume-24.11-partial.json", [(2, "t[4-7]")]),
    ],
)
def test_both_formats_of_the_resume_file_are_read(name, jobs):
    assert hook.read_jobs((SAMPLES / name).read_bytes()) == (jobs, False)


def test_a_resume_stamps_our_nodes_alike_with_the_widest_job_first_and_a_slice_as_one(tmp_path):
    jobs = [(7, "lab-cpu-0"), (8, "lab-cpu-[0-1]")]
    hook.record(Journal(tmp_path), "resume", "site[1-2],lab-cpu-[0-2,5000],lab-tpu-[5-6],lab-x-0", jobs, 1.0)
    assert {node: (e.stamp, e.up, e.jobs, e.hosts) for node, e in entries(tmp_path).items()} == {
        Node("cpu", 0): (1_000_000, True, (8, 7), 1),
        Node("cpu", 1): (1_000_000, True, (8,), 1),
        Node("cpu", 2): (1_000_000, True, (), 1),
        Node("tpu", 4): (1_000_000, True, (), 4),
    }


@pytest.mark.parametrize("name", ["suspend", "resume_fail"])
def test_the_other_hooks_only_note_their_nodes(tmp_path, name):
    hook.record(Journal(tmp_path), "resume", "lab-cpu-0", [], 1.0)
    before = entries(tmp_path)[Node("cpu", 0)]
    hook.record(Journal(tmp_path), name, "lab-cpu-0", [], 2.0)
    assert entries(tmp_path)[Node("cpu", 0)] == replace(before, noted=name)


def test_a_write_cut_off_at_any_byte_loses_nothing_before_or_after_it(tmp_path):
    journal = Journal(tmp_path)
    hook.record(journal, "resume", "lab-cpu-0", [], 5.0)
    whole = len(journal.read())
    hook.record(journal, "resume", "lab-cpu-1", [], 5.0)
    content = journal.read()
    for cut in range(whole, len(content)):
        journal.path.write_bytes(content[:cut])
        hook.record(journal, "resume", "lab-cpu-2", [], 1.0)
        assert {node.number: entry.stamp for node, entry in entries(tmp_path).items()} == {
            0: 5_000_000,
            2: 5_000_001,
        }


def test_a_damaged_line_costs_only_itself_and_a_later_format_is_left_untouched(tmp_path, log_entries):
    journal = Journal(tmp_path)
    hook.record(journal, "resume", "lab-cpu-0", [], 1.0)
    journal.append(len(journal.read()), b"\x00\xff garbage\n[]\n")
    hook.record(journal, "resume", "lab-cpu-1", [], 2.0)
    assert len(entries(tmp_path)) == len(log_entries()) == 2
    journal.append(len(journal.read()), b'{"version": 2, "counter": 9}\n')
    content = journal.read()
    with pytest.raises(LedgerError, match="later release"), Ledger(tmp_path).open(CLUSTER) as state:
        del state.entries[Node("cpu", 0)]
    assert journal.read() == content


def test_the_file_is_rewritten_before_it_grows_large_and_keeps_everything(tmp_path):
    ledger = Ledger(tmp_path)
    hook.record(ledger.journal, "resume", "lab-cpu-[0-499]", [], 1.0)
    for turn in range(40):
        with ledger.open(CLUSTER) as state:
            for node, entry in state.entries.items():
                state.entries[node] = replace(entry, text=f"{turn} {node}")
            expected = dict(state.entries)
    assert len(ledger.journal.read()) < 600_000
    assert entries(tmp_path) == expected


def test_a_change_that_fails_halfway_leaves_no_trace(tmp_path):
    ledger = Ledger(tmp_path)
    hook.record(ledger.journal, "resume", "lab-cpu-0", [], 1.0)
    with pytest.raises(ZeroDivisionError), ledger.open(CLUSTER) as state:
        del state.entries[Node("cpu", 0)]
        raise ZeroDivisionError
    with ledger.open(CLUSTER) as state:
        assert list(state.entries) == [Node("cpu", 0)]


def test_concurrent_hooks_all_get_stamps_of_their_own(tmp_path, resume_hook):
    hooks = [subprocess.Popen([resume_hook, f"lab-cpu-{n}"], env={}) for n in range(20)]
    assert [each.wait() for each in hooks] == [0] * 20
    assert len({entry.stamp for entry in entries(tmp_path).values()}) == 20


def test_a_hook_killed_at_any_line_harms_no_other_want_and_holds_no_lock(tmp_path, resume_hook):
    killer = """import os, sys
from tidegate.controller import hook
left = int(sys.argv[1])
def trace(frame, event, arg):
    global left
    if "controller" in frame.f_code.co_filename:
        left -= event == "line"
        left or os.kill(os.getpid(), 9)
        return trace
sys.settrace(trace)
sys.exit(hook.main("resume", sys.argv[2], "", f"lab-cpu-{2000 + left}"))
"""
    for line in range(1, 1_000):
        code = subprocess.run([sys.executable, "-c", killer, str(line), tmp_path]).returncode
        hook.record(Journal(tmp_path), "resume", f"lab-cpu-{line}", [], 0.0)
        if code != -signal.SIGKILL:
            break
    stamps = [entries(tmp_path)[Node("cpu", n)].stamp for n in range(1, line + 1)]
    assert (code, line > 30, stamps) == (0, True, sorted(set(stamps)))


def test_a_hook_with_an_agent_running_imports_nothing_heavy(resume_hook):
    done = subprocess.run(
        [resume_hook, "lab-cpu-0"], env={"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "shared" in imported and imported.isdisjoint(
        {"google", "grpc", "pydantic", "ClusterShell", "yaml"}
    )


@pytest.mark.parametrize(
    "content", ["", "{", '{"jobs": [{"job_id": 1}]}', '{"jobs": [{"job_id": 1, "nodes": "x[1-999999]"}]}']
)
def test_a_bad_resume_file_costs_only_the_jobs(tmp_path, resume_hook, content):
    (tmp_path / "resume.json").write_text(content)
    subprocess.run(
        [resume_hook, "lab-cpu-0"], env={"SLURM_RESUME_FILE": tmp_path / "resume.json"}, check=True
    )
    assert entries(tmp_path)[Node("cpu", 0)].up
    assert "resume file" in json.loads((tmp_path / "hooks.log").read_text())["message"]


@pytest.mark.parametrize("hostlist", ["lab-cpu-[0-999999999999]", "lab-cpu-[0-"])
def test_a_hook_refuses_a_bad_hostlist_and_writes_nothing(tmp_path, resume_hook, hostlist):
    done = subprocess.run([resume_hook, hostlist], env={}, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr, entries(tmp_path)) == (1, False, {})
    assert hostlist in done.stderr


def test_a_hook_and_the_agent_read_only_the_end_of_a_large_ledger(tmp_path, monkeypatch):
    ledger = Ledger(tmp_path)
    hook.record(ledger.journal, "resume", "lab-cpu-[0-499]", [], 5.0)
    with ledger.open(CLUSTER) as state:
        for node, entry in state.entries.items():
            state.entries[node] = replace(entry, text=f"{node} é" * 20)
    read, sizes = Journal.read, []
    monkeypatch.setattr(Journal, "read", lambda *given: sizes.append(len(content := read(*given))) or content)
    hook.record(ledger.journal, "resume", "lab-cpu-0", [], 1.0)
    with ledger.open(CLUSTER) as state:
        assert state.entries[Node("cpu", 0)].stamp == 5_000_001
    assert sum(sizes) < ledger.journal.path.stat().st_size / 3
    assert entries(tmp_path) == state.entries


def test_a_large_ledger_that_was_restored_and_has_grown_again_is_read_anew(tmp_path):
    ledger = Ledger(tmp_path)

    def resume(number, now):
        hosts = f"lab-cpu-{number}"
        hook.record(ledger.journal, "resume", hosts, [(job, hosts) for job in range(1, 2_000)], now)

    resume(0, 1.0)
    backup = ledger.journal.read()
    resume(1, 2.0)
    assert Node("cpu", 1) in ledger.peek(CLUSTER).entries
    ledger.journal.path.write_bytes(backup)
    resume(2, 3.0)
    assert set(ledger.peek(CLUSTER).entries) == {Node("cpu", 0), Node("cpu", 2)}
