"""Pub/Sub: publishing, pulling, and pushing with retries and dead letters."""

import base64
import http.client
import itertools
import json
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types
from grpc import ServicerContext, StatusCode

from tidegate.local import rpc
from tidegate.local.backlog import Backlog
from tidegate.local.push_window import PushWindow

_MAX_REQUEST = 10_000_000


@dataclass
class _Subscription:
    config: Any
    window: PushWindow
    backlog: Backlog = field(default_factory=Backlog)


def post(url: str, body: bytes, timeout: float) -> tuple[int, bytes]:
    """A status of 0 means that there was no answer."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    try:
        connection.request("POST", parts.path or "/", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return 0, b""
    finally:
        connection.close()


def _source(subscription: str, message: Any, attempts: int) -> dict[str, str]:
    """The attributes that Pub/Sub adds to a dead letter."""
    _, project, _, name = subscription.split("/")
    return {
        "CloudPubSubDeadLetterSourceDeliveryCount": str(attempts),
        "CloudPubSubDeadLetterSourceSubscription": name,
        "CloudPubSubDeadLetterSourceSubscriptionProject": project,
        "CloudPubSubDeadLetterSourceTopicPublishTime": message.publish_time.ToJsonString(),
    }


class PubSub:
    def __init__(self) -> None:
        self._topics: dict[str, list[_Subscription]] = {}
        self._subscriptions: dict[str, _Subscription] = {}
        self._ids = itertools.count(1)
        self._closed = threading.Event()
        self.largest_message = 0
        # Sees each published message first, and returns whether to deliver it now.
        self.gate: Callable[[str, Any], bool] = lambda topic, message: True
        self.publisher: dict[str, rpc.Method] = {
            "CreateTopic": (types.Topic, self._create_topic, False),
            "Publish": (types.PublishRequest, self._publish, False),
        }
        self.subscriber: dict[str, rpc.Method] = {
            "CreateSubscription": (types.Subscription, self._create_subscription, False),
            "GetSubscription": (types.GetSubscriptionRequest, self._get_subscription, False),
            "ModifyAckDeadline": (types.ModifyAckDeadlineRequest, self._modify_deadline, False),
            "Pull": (types.PullRequest, self._pull, False),
            "StreamingPull": (types.StreamingPullRequest, self._stream, "both ways"),
            "Acknowledge": (types.AcknowledgeRequest, self._acknowledge, False),
        }

    def close(self) -> None:
        self._closed.set()

    def add_topic(self, name: str) -> None:
        self._topics[name] = []

    def add_subscription(self, **config: Any) -> None:
        self._subscribe(types.Subscription.pb(types.Subscription(**config)))

    def _subscribe(self, config: Any) -> None:
        self._subscriptions[config.name] = _Subscription(config, PushWindow(self._closed))
        self._topics[config.topic].append(self._subscriptions[config.name])

    def _create_topic(self, request: Any, context: ServicerContext) -> Any:
        if request.name in self._topics:
            context.abort(StatusCode.ALREADY_EXISTS, "Topic already exists")
        self.add_topic(request.name)
        return request

    def _create_subscription(self, request: Any, context: ServicerContext) -> Any:
        if request.name in self._subscriptions:
            context.abort(StatusCode.ALREADY_EXISTS, "Subscription already exists")
        if request.topic not in self._topics:
            context.abort(StatusCode.NOT_FOUND, "Topic not found")
        self._subscribe(request)
        return request

    def _publish(self, request: Any, context: ServicerContext) -> Any:
        if request.topic not in self._topics:
            context.abort(StatusCode.NOT_FOUND, "Topic not found")
        empty = any(not message.data and not message.attributes for message in request.messages)
        if empty or request.ByteSize() > _MAX_REQUEST or len(request.messages) > 1_000:
            context.abort(StatusCode.INVALID_ARGUMENT, "A message is empty, or the request is too large.")
        ids = [self.publish(request.topic, each.data, dict(each.attributes)) for each in request.messages]
        return types.PublishResponse.pb()(message_ids=ids)

    def publish(self, topic: str, data: bytes, attributes: dict[str, str] | None = None) -> str:
        message = types.PubsubMessage.pb()(data=data, attributes=attributes, message_id=str(next(self._ids)))
        message.publish_time.GetCurrentTime()
        self.largest_message = max(self.largest_message, len(data))
        if self.gate(topic, message):
            self.deliver(topic, message)
        return str(message.message_id)

    def deliver(self, topic: str, message: Any) -> list[threading.Thread]:
        """Returns the pushes that it began."""
        pushes = []
        for subscription in self._topics[topic]:
            if subscription.config.push_config.push_endpoint:
                given = subscription, message, subscription.window.join()
                pushes.append(threading.Thread(target=self._push, args=given, daemon=True))
                pushes[-1].start()
            else:
                subscription.backlog.add(message)
        return pushes

    def _push(self, subscription: _Subscription, message: Any, turn: threading.Event) -> None:
        config, window = subscription.config, subscription.window
        fields = {
            "data": base64.b64encode(message.data).decode(),
            "attributes": dict(message.attributes),
            "messageId": message.message_id,
            "publishTime": message.publish_time.ToJsonString(),
        }
        dead_letters = config.dead_letter_policy
        pause = config.retry_policy.minimum_backoff.ToMilliseconds() / 1_000
        for attempt in itertools.count(1):
            counted = {"deliveryAttempt": attempt} if dead_letters.dead_letter_topic else {}
            body = json.dumps({"message": fields, "subscription": config.name, **counted}).encode()
            if not window.enter(turn):
                return
            status, _ = post(config.push_config.push_endpoint, body, config.ack_deadline_seconds or 10)
            window.leave(acknowledged := status in (200, 201, 202, 204))
            if acknowledged:
                return
            if dead_letters.dead_letter_topic and attempt >= (dead_letters.max_delivery_attempts or 5):
                attributes = {**message.attributes, **_source(config.name, message, attempt)}
                self.publish(dead_letters.dead_letter_topic, message.data, attributes)
                return
            if self._closed.wait(min(max(pause, 0.1) * 2 ** min(attempt - 1, 10), 60)):
                return
            turn = window.join()

    def _subscription(self, name: str, context: ServicerContext) -> _Subscription:
        if name not in self._subscriptions:
            context.abort(StatusCode.NOT_FOUND, "Subscription does not exist")
        return self._subscriptions[name]

    def _get_subscription(self, request: Any, context: ServicerContext) -> Any:
        return self._subscription(request.subscription, context).config

    def _modify_deadline(self, request: Any, context: ServicerContext) -> Any:
        backlog = self._subscription(request.subscription, context).backlog
        if not 0 <= request.ack_deadline_seconds <= 600:
            context.abort(StatusCode.INVALID_ARGUMENT, "The ack deadline must be from 0 to 600 seconds.")
        backlog.postpone((id_, request.ack_deadline_seconds) for id_ in request.ack_ids)
        return Empty()

    def _pull(self, request: Any, context: ServicerContext) -> Any:
        subscription = self._subscription(request.subscription, context)
        seconds = subscription.config.ack_deadline_seconds or 10
        return subscription.backlog.pull(request.max_messages, seconds, context)

    def _stream(self, requests: Iterator[Any], context: ServicerContext) -> Iterator[Any]:
        first = next(requests)
        return self._subscription(first.subscription, context).backlog.stream(first, requests, context)

    def _acknowledge(self, request: Any, context: ServicerContext) -> Any:
        self._subscription(request.subscription, context).backlog.acknowledge(request.ack_ids)
        return Empty()
