"""What was stored in version 1 of each format, without the fields that it has gained since, opens whole."""

import json
from pathlib import Path

from functions.documents import Write
from functions.store import Snapshot
from shared.messages import decode_event, decode_feedback, encode_event
from shared.nodes import Node
from tests.simulation.world import CONFIG, cluster_of
from tests.support.memory import MemoryDocuments
from tidegate.controller import status

STORED = json.loads((Path(__file__).parents[1] / "samples/stored-version-1.json").read_text())


def test_firestore():
    documents = MemoryDocuments()
    documents.commit([Write(path, fields, None) for path, fields in STORED["documents"].items()])
    snapshot = Snapshot(documents, None)
    attempt = snapshot.records[Node("cpu", 1)].attempt
    assert (snapshot.whole, snapshot.in_flight, snapshot.shortages) == (True, {attempt.id: 2}, {})
    assert attempt.offer == cluster_of(CONFIG).nodesets["cpu"].offers[1]
    assert not snapshot.records[Node("tpu", 0)].machine.fixed_name


def test_the_ledger(tmp_path, log_entries):
    (tmp_path / "ledger").write_text("\n".join([*STORED["ledger"], ""]))
    states = [node.state for node in status.read(cluster_of(CONFIG), tmp_path, 0).nodes]
    assert (states, log_entries()) == (["launching"] * 2 + ["up"] * 3, [])


def test_messages():
    resume, feedback = (STORED["messages"][channel].encode() for channel in ("resume", "feedback"))
    assert encode_event("lab", decode_event("lab", resume)) == resume
    assert [(item.kind, item.until) for item in decode_feedback("lab", feedback)[0]] == [("up", 0)]
