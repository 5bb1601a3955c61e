"""The least that the local cloud allows: the same Compute requests, ready-made, from one process."""

import json
import statistics
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import requests

from benchmarks.rig import SETTINGS, Rig, until
from functions.fleets import vm_specs
from functions.google import direct
from functions.model.records import Attempt
from shared.nodes import Node

_ZONE = "projects/my-project/zones/us-central1-a"
_REPEATS = 3
VMS_AT_A_TIME = 8_000
CALLS = 2  # a create, and a read of the machines' addresses


class Floor(NamedTuple):
    create: float
    delete: float


@cache
def of(rig: Rig, count: int) -> Floor:
    """The cluster must be empty, with its settings as they began."""
    rig.ask("/settings", create_s=0, delete_s=0)
    creates, deletes = zip(*(_create_and_delete(rig, count) for _ in range(_REPEATS)), strict=True)
    rig.ask("/settings", **SETTINGS)
    return Floor(statistics.median(creates), statistics.median(deletes))


def _create_and_delete(rig: Rig, count: int) -> tuple[float, float]:
    """The VMs have no label, so the functions leave them alone."""
    endpoint, offer = rig.ready["env"]["TIDEGATE_COMPUTE_ENDPOINT"], rig.cluster.nodesets["cpu"].offers[0]
    attempt = Attempt(uuid.uuid4().hex, 1, offer, (0, 0), count, 1, 0)
    body = {
        "count": str(count),
        "perInstanceProperties": {f"floor-{number}": {} for number in range(count)},
        "instanceProperties": vm_specs.instance_properties(rig.cluster, Node("cpu", 0), attempt)
        | {"labels": {}},
    }
    insert = f"{endpoint}/compute/v1/{_ZONE}/instances/bulkInsert"
    create = _send(rig, "bulkInsert", insert, "application/json", [json.dumps(body).encode()])
    calls = [
        {"project": "my-project", "zone": vm["zone"], "instance": vm["id"]} for vm in rig.ask("/machines")
    ]
    batches = [
        direct.pack("instances.delete", calls[n : n + direct.BATCH]) for n in range(0, count, direct.BATCH)
    ]
    delete = _send(rig, "delete", f"{endpoint}/batch/compute/v1", direct.BATCH_TYPE, batches)
    until(lambda: not rig.ask("/machines"))
    return create, delete


def _send(rig: Rig, method: str, url: str, kind: str, bodies: Sequence[bytes]) -> float:
    with requests.Session() as session, ThreadPoolExecutor(len(bodies)) as pool:
        session.trust_env = False
        began = time.time()
        for reply in pool.map(lambda body: session.post(url, body, headers={"Content-Type": kind}), bodies):
            reply.raise_for_status()
    return max(rig.calls(began, method)) - began
