import base64
import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import grpc
import pytest
from google.api_core.exceptions import InvalidArgument
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient, types

from functions import handlers, http_entry
from functions.google import firestore, pubsub
from functions.model.errors import Cause, CloudError
from functions.store.documents import Conflict, Write, note
from functions.store.snapshot import Snapshot
from shared import names
from shared.config.parsing import parse
from shared.messages import Event, decode_feedback, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tests.support.memory import MemoryDocuments
from tidegate.controller.agent import google
from tidegate.controller.agent.google import PubSub, Unreachable
from tidegate.local import web
from tidegate.local.processes import wait_for
from tidegate.local.push_window import PushWindow


def _compare_and_swap(documents):
    documents.commit([Write("c/a", {"n": 1, "map": {"x": 1}}, None), Write("other/b", {"n": 1}, None)])
    (first,) = documents.read(["c/a", "c/missing"]).values()
    documents.commit([Write("c/a", {"n": 2, "map": {"y": 1}}, first.revision)])
    for stale in (
        Write("c/a", {"n": 3}, first.revision),
        Write("c/a", {"n": 3}, None),
        Write("c/z", {"n": 3}, first.revision),
    ):
        with pytest.raises(Conflict):
            documents.commit([Write("c/new", {"n": 1}, None), stale])
    documents.commit([note("other/b", {"m": 5})])
    assert {path: each.fields for path, each in documents.read_all("c").items()} == {
        "c/a": {"n": 2, "map": {"y": 1}}
    }
    assert documents.read(["other/b"])["other/b"].fields == {"version": 1, "m": 5}
    assert documents.read_all("empty") == {}


def test_a_commit_is_all_or_nothing_and_needs_the_revision_that_was_read(project):
    _compare_and_swap(firestore.connect(project, "tidegate-lab"))


def test_the_simulations_documents_act_the_same():
    _compare_and_swap(MemoryDocuments())


def test_a_document_over_a_mebibyte_is_refused(project):
    with pytest.raises(CloudError) as caught:
        firestore.connect(project, "tidegate-lab").commit(
            [Write("c/a", {"a": "x" * 600_000, "b": "x" * 600_000}, None)]
        )
    assert caught.value.cause is Cause.INVALID


def _subscribe(project, channel, **options):
    topic = names.topic(project, "lab", channel)
    PublisherClient().create_topic(name=topic)
    SubscriberClient().create_subscription(
        {"name": names.subscription(project, "lab", channel), "topic": topic, **options}
    )
    return topic


def _pull_until(controller, done):
    received = []
    assert wait_for(lambda: controller.pull(received.append) or done(received), 120)
    return received


def test_feedback_is_delivered_again_unless_it_was_handled(project, monkeypatch):
    monkeypatch.setattr(google, "_ACK_WITHIN", 10)
    topic, controller = _subscribe(project, "feedback", ack_deadline_seconds=10), PubSub(project, "lab")
    pubsub.publish(topic, b"handled")
    assert _pull_until(controller, bool) == [b"handled"]
    pubsub.publish(topic, b"dropped")
    with pytest.raises(ZeroDivisionError):
        wait_for(lambda: controller.pull(lambda data: 1 / 0), 120)
    assert _pull_until(controller, bool) == [b"dropped"]


def test_the_agent_is_told_of_an_outage_and_then_hears_what_came_meanwhile(cloud):
    topic, controller = _subscribe("p", "feedback"), PubSub("p", "lab")
    pubsub.publish(topic, b"before")
    assert _pull_until(controller, bool) == [b"before"]
    cloud.scenario.settings.outages = ["pubsub"]
    with pytest.raises(Unreachable, match="unavailable"):
        _pull_until(controller, bool)
    cloud.pubsub.publish(topic, b"meanwhile")
    cloud.scenario.settings.outages = []
    assert _pull_until(controller, bool)[-1] == b"meanwhile"


def test_a_stream_that_ends_in_its_time_is_no_trouble(cloud, monkeypatch):
    monkeypatch.setattr(google, "_WAIT", 0.2)
    monkeypatch.setattr(google, "_STREAM_LASTS", 1.0)
    topic, controller = _subscribe("p", "feedback"), PubSub("p", "lab")
    assert wait_for(lambda: controller.pull(print) or not controller._stream, 60)
    monkeypatch.setattr(google, "_STREAM_LASTS", 60.0)
    pubsub.publish(topic, b"later")
    assert _pull_until(controller, bool) == [b"later"]


def test_only_the_controller_may_stream_the_feedback(cloud, act_with):
    _subscribe("p", "feedback")
    act_with([])
    with pytest.raises(Unreachable, match="consume"):
        _pull_until(PubSub("p", "lab"), bool)


def test_googles_own_subscriber_gets_a_message_again_that_it_refused(project):
    topic, heard = _subscribe(project, "feedback"), []

    def hear(message):
        heard.append(message.data)
        message.nack() if len(heard) == 1 else message.ack()

    pubsub.publish(topic, b"twice")
    with SubscriberClient() as client:
        stream = client.subscribe(names.subscription(project, "lab", "feedback"), hear)
        assert wait_for(lambda: heard[:2] == [b"twice"] * 2, 120)
        stream.cancel()
        stream.result(60)


def test_a_stream_keeps_to_its_flow_control_which_only_its_first_request_may_set(cloud):
    topic, requests = _subscribe("p", "feedback"), queue.SimpleQueue()
    for data in (b"1", b"2", b"3", b"4"):
        pubsub.publish(topic, data)
    first = {"subscription": names.subscription("p", "lab", "feedback"), "stream_ack_deadline_seconds": 60}
    requests.put(types.StreamingPullRequest(**first, max_outstanding_messages=2))
    replies = SubscriberClient().streaming_pull(iter(requests.get, None), retry=None, timeout=60)
    two = next(replies).received_messages
    requests.put(types.StreamingPullRequest(ack_ids=[two[0].ack_id]))
    assert [each.message.data for each in (*two, *next(replies).received_messages)] == [b"1", b"2", b"3"]
    requests.put(types.StreamingPullRequest(max_outstanding_messages=9))
    with pytest.raises(InvalidArgument):
        next(replies)
    requests.put(None)


def test_pushes_begin_three_at_a_time_and_each_acknowledgement_lets_two_more_go(cloud, request):
    begun, may_answer = [], threading.Semaphore(0)
    server = web.Server(lambda push: begun.append(push) or (may_answer.acquire() and web.Response(204, b"")))
    request.addfinalizer(server.close)
    request.addfinalizer(lambda: may_answer.release(20))
    topic = _subscribe("p", "resume", push_config={"push_endpoint": server.url}, ack_deadline_seconds=600)
    for _ in range(20):
        cloud.pubsub.publish(topic, b"x")
    for window, sent in ((3, 3), (6, 9), (11, 20)):
        assert wait_for(lambda sent=sent: len(begun) >= sent, 60) and len(begun) == sent
        may_answer.release(window)


@pytest.mark.parametrize(("a_second", "least", "most"), [(0.1, 0.1, 0.2), (1, 0.4, 0.6), (5, 30, 60.1)])
def test_failures_shrink_the_window_and_pause_every_push_for_as_long_as_google_says(a_second, least, most):
    now = [0.0]
    window = PushWindow(threading.Event(), lambda: now[0])
    for _ in range(30):
        window.join()
        window.leave(acknowledged=True)
    assert all(window.join().is_set() for _ in range(30))
    for _ in range(30):
        now[0] += 1 / a_second
        window.leave(acknowledged=False)
    first = window.join()
    assert not first.is_set() and least <= window.paused_until - now[0] <= most
    now[0] = window.paused_until
    assert not window.join().is_set() and first.is_set()


def test_a_missing_topic_is_an_error_on_both_sides(project):
    with pytest.raises(Unreachable):
        PubSub(project, "lab").publish("resume", b"x")
    with pytest.raises(CloudError):
        pubsub.publish(names.topic(project, "lab", "feedback"), b"x")


def test_a_push_that_keeps_failing_is_retried_and_then_becomes_a_dead_letter(project, request):
    bodies = queue.Queue()
    server = web.Server(lambda push: bodies.put(json.loads(push.body)) or web.Response(500, b""))
    request.addfinalizer(server.close)
    _subscribe(
        project,
        "resume",
        push_config={"push_endpoint": f"{server.url}/"},
        retry_policy={"minimum_backoff": timedelta(0), "maximum_backoff": timedelta(seconds=1)},
        dead_letter_policy={"dead_letter_topic": _subscribe(project, "feedback"), "max_delivery_attempts": 5},
    )
    controller = PubSub(project, "lab")
    controller.publish("resume", b"poison")
    assert _pull_until(controller, bool) == [b"poison"]
    assert [base64.b64decode(bodies.get_nowait()["message"]["data"]) for _ in range(5)] == [b"poison"] * 5


def test_concurrent_and_repeated_events_in_one_block_give_each_node_one_vm(project, cloud):
    text = f"{{name: lab, project: {project}, region: us-east1, partitions: {{}}, nodesets: {{cpu: {{machine_type: n2-standard-2, zones: us-east1-b, dynamic_nodes: 300}}}}}}"
    topic = _subscribe(project, "feedback")
    services = http_entry.services(parse(text.encode(), ""))
    services = replace(services, publish=lambda _, data: pubsub.publish(topic, data))
    documents = services.documents

    def deliver(kind, groups, want):
        events = [
            encode_event("lab", Event(kind, {Node("cpu", n): want(group) for n in group})) for group in groups
        ]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda data: handlers.event(services, kind, data, time.time()), events * 2))

    groups = [[0], [1], [2], [3, 4], [127, 128, 299]]
    deliver("resume", groups, lambda group: Want(10 + group[0], 0, 1 + group[0]))
    assert sorted(int(vm.name[8:]) for vm in cloud.scenario.machines.values()) == [
        0,
        1,
        2,
        3,
        4,
        127,
        128,
        299,
    ]
    deliver("suspend", groups, lambda group: Want(500, 500))
    deliver("resume", groups, lambda group: Want(10 + group[0], 0, 1 + group[0]))
    snapshot = Snapshot(documents, None)
    assert (cloud.scenario.machines, snapshot.in_flight) == ({}, {})
    assert {record.want for record in snapshot.records.values()} == {Want(500, 500)}

    def heard(messages):
        return {(item.kind, item.node) for data in messages for item in decode_feedback("lab", data)[0]}

    assert heard(_pull_until(PubSub(project, "lab"), lambda messages: len(heard(messages)) >= 16)) == {
        (kind, node) for kind in ("up", "gone") for node in snapshot.records
    }


def test_a_query_that_breaks_off_after_its_first_document_is_a_passing_error(cloud, act_with):
    firestore.connect("p", "d").commit([note("c/a", {}), note("c/b", {})])
    request_type, run_query, streams = cloud.firestore.methods["RunQuery"]

    def break_off(request, context):
        yield run_query(request, context)[0]
        context.abort(grpc.StatusCode.UNAVAILABLE, "broken off")

    cloud.firestore.methods["RunQuery"] = request_type, break_off, streams
    act_with((f"datastore.entities.{verb}", "projects/p/databases/d") for verb in ("get", "list"))
    with pytest.raises(CloudError, match="broken off") as caught:
        firestore.connect("p", "d").read_all("c")
    assert caught.value.passing
