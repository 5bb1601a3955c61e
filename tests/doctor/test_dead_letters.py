import base64
import json
from pathlib import Path

import pytest

from shared import names
from shared.messages import Event, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tests.support.lab import config
from tidegate.local import backlog, web
from tidegate.local.processes import wait_for

DEAD = names.topic("my-project", "lab", "dead-letter")
BOX = names.subscription("my-project", "lab", "dead-letter")
AUDIT = json.dumps({"protoPayload": {"resourceName": "projects/p/zones/z/instances/lab-cpu-3"}}).encode()
JUNK = b"\x1b[2J[red]\xff"


def event(kind, stamp=1, cluster="lab"):
    return encode_event(cluster, Event(kind, {Node("cpu", n): Want(stamp) for n in range(2)}))


@pytest.fixture
def sent(cloud, run):
    """The channel and data of each message that is published, but for dead letters."""
    Path("cluster.yaml").write_text(config())
    for channel in names.CHANNELS:
        cloud.pubsub.add_topic(names.topic("my-project", "lab", channel))
    cloud.pubsub.add_subscription(name=BOX, topic=DEAD, ack_deadline_seconds=60)
    seen = []

    def note(topic, message):
        if topic != DEAD:
            seen.append((topic.partition("tidegate-lab-")[2], message.data))
        return True

    cloud.pubsub.gate = note
    return seen


@pytest.fixture
def letters(run, monkeypatch):
    monkeypatch.setattr(backlog, "_LONGEST_PULL", 0.01)
    return lambda *words: run("dead-letters", *words, "--wait=0")


def waiting(letters):
    return [base64.b64decode(each["data_base64"]) for each in letters("list", "--json").json["dead_letters"]]


def test_a_message_that_its_function_kept_refusing_is_listed_and_stays(cloud, sent, letters, request):
    function = web.Server(lambda _: web.Response(500, b""))
    request.addfinalizer(function.close)
    cloud.pubsub.add_subscription(
        name=names.subscription("my-project", "lab", "resume"),
        topic=(topic := names.topic("my-project", "lab", "resume")),
        push_config={"push_endpoint": function.url},
        dead_letter_policy={"dead_letter_topic": DEAD, "max_delivery_attempts": 5},
    )
    cloud.pubsub.publish(topic, event("resume"))
    (row,) = wait_for(lambda: letters("list", "--json").json["dead_letters"], 60)
    assert (row["topic"], row["about"], row["attempts"]) == ("resume", "lab-cpu-[0-1]", 5)
    cloud.pubsub.publish(DEAD, JUNK)
    shown = letters("list").out
    assert ("lab-cpu-[0-1]" in shown, "[red]" in shown, "\x1b" in shown) == (True, True, False)


def test_replay_sends_each_to_its_topic_newest_first_and_keeps_the_hopeless(cloud, sent, letters):
    hopeless = [JUNK, event("resume", cluster="other")]
    for data in (
        event("sync", 1),
        event("resume", 2),
        event("suspend", 3),
        AUDIT,
        event("sync", 4),
        *hopeless,
    ):
        cloud.pubsub.publish(DEAD, data)
    ran = letters("replay", "--json")
    results = [each["result"] for each in ran.json["dead_letters"]]
    assert (ran.status, results) == (0, ["superseded", *["replayed"] * 4, "kept", "kept"])
    assert sent == [("sync", event("sync", 4)), ("instance-lost", AUDIT), ("suspend", event("suspend", 3)), ("resume", event("resume", 2))]  # fmt: skip
    assert "2 can never succeed" in ran.err
    assert waiting(letters) == hopeless


def test_the_hopeless_leave_only_once_they_are_in_the_archive(cloud, sent, letters):
    cloud.pubsub.publish(DEAD, JUNK)
    assert letters("replay", "--archive=no/such/folder").status == 1
    assert letters("replay", "--archive=old.jsonl").out.splitlines()[1].startswith("archived")
    assert base64.b64decode(json.loads(Path("old.jsonl").read_text())["data_base64"]) == JUNK
    assert letters("list").out == "No dead letters.\n"


def test_a_letter_that_cannot_be_sent_stays_and_stops_no_other(cloud, sent, letters, act_with):
    for data in (event("sync", 1), event("resume"), event("sync", 2)):
        cloud.pubsub.publish(DEAD, data)
    act_with([("pubsub.subscriptions.consume", BOX), ("pubsub.topics.publish", names.topic("my-project", "lab", "resume"))])  # fmt: skip
    ran = letters("replay")
    assert (ran.status, sent) == (1, [("resume", event("resume"))])
    assert "2 failed, and are still dead letters" in ran.err
    assert waiting(letters) == [event("sync", 1), event("sync", 2)]


def test_replay_can_be_held_to_some_letters(cloud, sent, letters):
    _, second = (cloud.pubsub.publish(DEAD, event("resume", stamp)) for stamp in (1, 2))
    assert "no dead letter has the id 999" in letters("replay", second, "999").err
    assert letters("replay", second).status == 0
    assert (sent, waiting(letters)) == ([("resume", event("resume", 2))], [event("resume", 1)])


def test_a_long_backlog_is_read_up_to_the_limit(cloud, sent, letters):
    for stamp in range(1, 251):
        cloud.pubsub.publish(DEAD, event("resume", stamp))
    ran = letters("list", "--json", "--limit=120")
    assert (len(ran.json["dead_letters"]), "there may be more" in ran.err) == (120, True)
    assert len(waiting(letters)) == 250


def test_an_outage_or_a_missing_right_is_never_shown_as_no_letters(cloud, sent, letters, act_with):
    cloud.scenario.settings.outages = ["pubsub"]
    down = letters("list")
    cloud.scenario.settings.outages = []
    act_with([])
    denied = letters("list")
    assert (down[:2], denied[:2]) == ((1, ""), (1, ""))
    assert "unavailable" in down.err
    assert "needs roles/pubsub.subscriber" in denied.err
