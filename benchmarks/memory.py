"""Each function's peak memory, in a process of its own, with as many runs at once as an instance takes."""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import Figure
from benchmarks.rig import PATIENCE, Rig, hostlist, peak_mb
from shared.messages import Event, EventKind, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tidegate.deploy import sources
from tidegate.local.pubsub import post
from tidegate.sandbox.stack import function_env


def _deployed(pattern: str) -> int:
    [number] = re.findall(pattern, sources.path("infra/functions.tf").read_text())
    return int(number)


def _at_once(function: str) -> int:
    return _deployed(rf"concurrency = {{.*\b{function} = (\d+)")


@contextlib.contextmanager
def _instance(rig: Rig, target: str) -> Iterator[tuple[str, int]]:
    """Its URL and its process."""
    env = os.environ | rig.ready["env"] | function_env(rig.cluster)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = [str(listener.fileno()), str(sources.path("main.py")), target]
        command = [sys.executable, "-m", "tidegate.local.function_host", *arguments]
        with subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, pass_fds=[listener.fileno()]
        ) as host:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/{target}/", host.pid
            finally:
                host.terminate()


def _peak(rig: Rig, function: str, what: str, messages: Sequence[bytes]) -> Figure:
    pushes = [
        json.dumps({"message": {"data": base64.b64encode(each).decode()}}).encode() for each in messages
    ]
    with _instance(rig, function.replace("-", "_")) as (url, pid), ThreadPoolExecutor(len(pushes)) as pool:
        if (statuses := set(pool.map(lambda push: post(url, push, PATIENCE)[0], pushes))) != {200}:
            raise AssertionError(f"{function} answered {statuses}")
        limit = 1_024 * _deployed(r'available_memory += "(\d+)Gi"')
        return Figure(f"`{function}`: {len(pushes)} runs {what}", peak_mb(pid), "MB", target=limit)


def _event(rig: Rig, kind: EventKind, wants: Mapping[Node, Want]) -> bytes:
    return encode_event(rig.cluster.name, Event(kind, wants, sent=time.time()))


def _shared_out(rig: Rig, kind: EventKind, nodeset: str, count: int, what: str, up: int) -> Figure:
    """The agent's own event is held back, and its nodes are dealt out to the runs."""
    rig.ask("/delivery", mode="hold")
    rig.run(kind, hostlist(range(count), nodeset))
    entries, runs = rig.entries(), _at_once(kind)
    shares = [range(n * count // runs, (n + 1) * count // runs) for n in range(runs)]
    wants = [{(node := Node(nodeset, n)): entries[node].want for n in share} for share in shares]
    figure = _peak(rig, kind, what, [_event(rig, kind, each) for each in wants])
    rig.ask("/delivery", mode="release")
    rig.settle(up)
    return figure


def peaks(rig: Rig) -> Iterator[Figure]:
    size, few = rig.cluster.nodesets["cpu"].size, _at_once("resume")
    yield _shared_out(rig, "resume", "cpu", size, "that share all nodes", up=size)
    # With no sync in between, each run below follows a change, and so takes no short cut.
    rig.last_sync()
    yield _shared_out(rig, "resume", "own", few, "of one node, while all are up", up=size + few)
    yield _peak(rig, "cleanup", "while all are up", [b""] * _at_once("cleanup"))
    rig.run("suspend", hostlist(range(few), "own"))
    rig.settle(up=size)
    sync = _event(rig, "sync", {node: entry.want for node, entry in rig.entries().items()})
    yield _peak(rig, "sync", "while all are up", [sync] * _at_once("sync"))
    lost = [{"protoPayload": {"resourceName": hostlist([n])}} for n in range(_at_once("instance-lost"))]
    yield _peak(rig, "instance-lost", "while all are up", [json.dumps(each).encode() for each in lost])
    rig.thin_syncs(every=0)
    yield _shared_out(rig, "suspend", "cpu", size, "that share all nodes", up=0)
