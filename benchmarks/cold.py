"""A function's first run in a new process."""

import base64
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.rig import CREATES, SETTINGS, Rig, until
from shared import names
from shared.messages import Event, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tidegate.deploy import sources
from tidegate.local.cloud import Cloud
from tidegate.local.ports import PortRange
from tidegate.local.pubsub import post
from tidegate.sandbox.stack import function_env


def start(rig: Rig) -> Iterator[Figure]:
    """A new functions-framework process, on a cloud of its own, from before its interpreter starts."""
    cloud, ports, cluster = Cloud(), PortRange(1), rig.cluster
    cloud.scenario.settings.latency_s = SETTINGS["latency_s"]
    cloud.rest.objects[cluster.config_url.removeprefix("gs://")] = rig.folder / "cluster.yaml"
    cloud.pubsub.add_topic(names.topic(cluster.project, cluster.name, "feedback"))
    event = encode_event(cluster.name, Event("resume", {Node("cpu", 0): Want(1)}))
    push = json.dumps({"message": {"data": base64.b64encode(event).decode()}}).encode()
    where = [f"--source={sources.path('main.py')}", "--host=127.0.0.1", f"--port={ports.first}"]
    command, began = [sys.executable, "-m", "functions_framework", "--target=resume", *where], time.time()
    with subprocess.Popen(
        command, env=os.environ | cloud.env | function_env(cluster), stdout=subprocess.DEVNULL
    ) as host:
        until(lambda: post(f"http://127.0.0.1:{ports.first}/", push, 60)[0], every=0.02)
        host.terminate()
    arrival = next(call["time"] for call in cloud.scenario.calls if call["method"] in CREATES)
    cloud.close()
    ports.close()
    yield Figure("Cold function to first create request", arrival - began, target=3)
