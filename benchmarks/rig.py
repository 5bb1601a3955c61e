"""`tidegate local`, and the ways to drive and watch it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from shared import names, nodes
from shared.config.parsing import parse
from shared.nodes import Node
from tidegate.controller.history import events
from tidegate.controller.ledger.entries import Entry
from tidegate.controller.ledger.ledger import Ledger
from tidegate.controller.reporting import status

T = TypeVar("T")
SETTINGS = {"latency_s": 0.02, "create_s": 1.0, "delete_s": 1.0}
CONFIG = """name: lab
project: my-project
region: us-central1
nodesets:
  cpu: {{machine_type: c2-standard-4, zones: [us-central1-a, us-central1-b], dynamic_nodes: {size}}}
  own: {{machine_type: c2-standard-4, zones: [us-central1-a], dynamic_nodes: 5000}}
  placed: {{machine_type: c2-standard-4, zones: [us-central1-a], dynamic_nodes: 400, placement: job}}
  zonal: {{machine_type: c2-standard-4, zones: [us-central1-a], dynamic_nodes: 400}}
partitions:
  shared: {{nodesets: [cpu, placed, zonal]}}
  exclusive: {{nodesets: [own], exclusive: true}}
"""
CREATES = ("bulkInsert", "insert")
PATIENCE = 600.0  # a launch that cannot be made is failed before this
interrupted = threading.Event()
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Answer(NamedTuple):
    kind: str  # up or failed
    at: float


def sleep(seconds: float) -> None:
    """Cases run in threads, which no signal reaches."""
    if interrupted.wait(seconds):
        raise SystemExit("The benchmark was interrupted.")


def until(condition: Callable[[], T], every: float = 0.2) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the benchmark waited {PATIENCE:.0f} s in vain")
        sleep(every)
    return value


def hostlist(numbers: Iterable[int], nodeset: str = "cpu") -> str:
    return nodes.fold("lab", (Node(nodeset, number) for number in numbers))


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1_024


@contextlib.contextmanager
def local(config: str, sync_seconds: float, *flags: str) -> Iterator["Rig"]:
    with tempfile.TemporaryDirectory(prefix="tidegate-bench-") as name:
        folder = Path(name)
        (folder / "cluster.yaml").write_text(config)
        command = [sys.executable, "-m", "tidegate", "local", "--dir=.", *flags]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                until(lambda: (folder / "ready.json").exists() or process.poll() is not None)
                rig = Rig(folder, process.pid, sync_seconds)
                rig.ask("/settings", **SETTINGS)
                yield rig
            finally:
                process.terminate()


@contextlib.contextmanager
def start(size: int, sync_seconds: float) -> Iterator["Rig"]:
    with local(CONFIG.format(size=size), sync_seconds, "--slurm=none") as rig:
        rig.resume(hostlist([0]))  # warms every connection
        rig.settle(up=1)
        rig.empty(hostlist([0]))
        yield rig


class Rig:
    def __init__(self, folder: Path, pid: int, sync_seconds: float) -> None:
        self.folder = folder
        self.sync_seconds = sync_seconds
        self.ready = json.loads((folder / "ready.json").read_text())
        self.cluster = parse((folder / "cluster.yaml").read_bytes(), "the benchmark's config")
        self._ledger = Ledger(folder / "state")
        self._sync_topic = names.topic(self.cluster.project, self.cluster.name, "sync").rpartition("/")[2]
        self.pids = {name: int((folder / f"logs/{name}.pid").read_text()) for name in ("functions", "agent")}
        self.pids["local cloud"] = pid

    def ask(self, path: str, **body: object) -> Any:
        data = json.dumps(body).encode() if body else None
        with _DIRECT.open(self.ready["control"] + path, data, PATIENCE) as reply:
            return json.load(reply)

    def begin(
        self, hook: str, hosts: str, jobs: Sequence[str] = (), first_job: int = 1
    ) -> tuple[float, subprocess.Popen[bytes]]:
        """The time just before the hook starts, and its process. Each job is a hostlist."""
        env = {}
        if jobs:
            rows = [
                {"job_id": id_, "nodes_alloc": each, "nodes_resume": each}
                for id_, each in enumerate(jobs, first_job)
            ]
            with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as file:
                json.dump({"all_nodes_resume": hosts, "jobs": rows}, file)
            env["SLURM_RESUME_FILE"] = file.name
        return time.time(), subprocess.Popen([self.ready["hooks"][hook], hosts], env=env)

    def run(self, hook: str, hosts: str, jobs: Sequence[str] = ()) -> float:
        began, process = self.begin(hook, hosts, jobs)
        if process.wait():
            raise ChildProcessError(f"the {hook} hook failed")
        return began

    def resume(self, hosts: str, jobs: Sequence[str] = ()) -> float:
        return self.run("resume", hosts, jobs)

    def empty(self, hosts: str) -> float:
        began = self.run("suspend", hosts)
        self.settle(up=0)
        return began

    def entries(self) -> dict[Node, Entry]:
        return dict(self._ledger.peek(self.cluster).entries)

    def states(self) -> Counter[str | None]:
        return Counter(map(status.word, self._ledger.peek(self.cluster).entries.values()))

    def has_addressed_all(self) -> bool:
        return all(entry.given for entry in self._ledger.peek(self.cluster).entries.values() if entry.up)

    def settle(self, up: int) -> None:
        """It first keeps off the processors for as long as an operation takes."""
        time.sleep(1.2)

        def is_settled() -> bool:
            states = self.states()
            if states["failed"]:
                raise AssertionError(f"{states['failed']} launches failed")
            return states["up"] == up == states.total() - states[None]

        until(is_settled, every=0.2 + up / 25_000)

    def answers(self, since: float, count: int) -> dict[Node, Answer]:
        """Waits for the first word on so many nodes. Each has the time at which the agent heard it."""

        def heard() -> dict[Node, Answer]:
            found = {
                node: Answer(each.kind, each.at)
                for each in [*events.files(self.folder / "state").read(since, ('"up"', '"failed"'))][::-1]
                if each.at >= since and each.kind in ("up", "failed")
                for node in nodes.expand(self.cluster.name, each.nodes)
            }
            return found if len(found) >= count else {}

        return until(heard, every=0.5)

    def created(self) -> dict[Node, float]:
        """When each running machine was asked for. It ran one create later."""
        return {
            node: each["created"]
            for each in self.ask("/machines")
            if each["status"] == "RUNNING" and (node := nodes.parse(self.cluster.name, each["name"]))
        }

    def operations(self) -> list[dict[str, str]]:
        """The region's own, up to 500. This is a Compute call, so count those first."""
        region = f"projects/{self.cluster.project}/regions/{self.cluster.region}"
        url = f"{self.ready['env']['TIDEGATE_COMPUTE_ENDPOINT']}/compute/v1/{region}/operations"
        with _DIRECT.open(url, timeout=PATIENCE) as reply:
            return list(json.load(reply)["items"])

    def syncs(self) -> int:
        return int(self.ask("/thinning").get(self._sync_topic, 0))

    def await_sync(self) -> None:
        """Until one is sent."""
        before = self.syncs()
        until(lambda: self.syncs() > before, every=0.1)

    def thin_syncs(self, every: float) -> None:
        """The next one passes."""
        self.ask("/thinning", topic=self._sync_topic, every_s=every)

    def last_sync(self) -> None:
        """Lets one more sync run, and no other."""
        before = self.syncs()
        self.thin_syncs(every=1e9)
        until(lambda: self.syncs() > before, every=0.1)

    def prepare(self, **settings: float) -> None:
        """Starts between two syncs, so that the next falls within the case and is counted."""
        self.ask("/settings", **settings)
        self.await_sync()
        time.sleep(0.7)
        self.thin_syncs(self.sync_seconds)

    def calls(self, since: float, *methods: str) -> list[float]:
        """The arrival of each such call, or of every call."""
        return [
            each["time"]
            for each in self.ask(f"/calls?since={since}")
            if each["method"] in methods or not methods
        ]

    def cpu(self) -> Counter[str]:
        """In seconds so far, with that of the commands that each process has run."""
        stats = {
            name: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            for name, pid in self.pids.items()
        }
        return Counter(
            {name: sum(map(int, each[11:15])) / os.sysconf("SC_CLK_TCK") for name, each in stats.items()}
        )
