"""All that the controller does with Google: publish events, pull feedback, and read its config."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from google.api_core.exceptions import GoogleAPIError, ServerError
from google.auth.exceptions import GoogleAuthError
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient, types
from google.cloud.storage import Blob, Client

from shared import names

_TIMEOUT = 15.0
_STREAM_LASTS = 600.0  # which also ends one that has gone silent
_WAIT = 5.0
_ACK_WITHIN = 30
_OUTSTANDING = 50  # few enough to be taken in within that time
_ERRORS = (GoogleAPIError, GoogleAuthError, TimeoutError)


class Unreachable(Exception):
    """Pub/Sub did not take or give messages."""


class _Stream:
    """One streaming pull. The client's own `subscribe` would retry in silence, and an outage must be reported."""

    def __init__(self, client: SubscriberClient, subscription: str) -> None:
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Sequence[Any] | Exception] = queue.SimpleQueue()
        self._requests.put(
            types.StreamingPullRequest(
                subscription=subscription,
                stream_ack_deadline_seconds=_ACK_WITHIN,
                max_outstanding_messages=_OUTSTANDING,
            )
        )
        threading.Thread(target=self._read, args=(client,), daemon=True).start()

    def _read(self, client: SubscriberClient) -> None:
        began, requests = time.monotonic(), iter(self._requests.get, None)
        ending: Exception = EOFError()
        try:
            for reply in client.streaming_pull(requests, retry=None, timeout=_STREAM_LASTS):
                self._replies.put(reply.received_messages)
        except ServerError as error:
            # Google ends every stream so, sooner or later. In an outage, the next one fails at once.
            ending = ending if time.monotonic() > began + _WAIT else error
        except Exception as error:
            ending = error
        self._requests.put(None)
        self._replies.put(ending)

    def take(self) -> Sequence[Any] | Exception:
        """The next messages, if any come soon, or what ended the stream: EOFError for nothing amiss."""
        try:
            return self._replies.get(timeout=_WAIT)
        except queue.Empty:
            return ()

    def acknowledge(self, id_: str) -> None:
        self._requests.put(types.StreamingPullRequest(ack_ids=[id_]))


class PubSub:
    def __init__(self, project: str, cluster: str) -> None:
        self._project = project
        self._cluster = cluster
        self._stream: _Stream | None = None

    @cached_property
    def _publisher(self) -> PublisherClient:
        return PublisherClient(types.BatchSettings(max_latency=0))

    @cached_property
    def _subscriber(self) -> SubscriberClient:
        return SubscriberClient()

    def publish(self, channel: str, data: bytes) -> None:
        self.publish_all(channel, [data])

    def publish_all(self, channel: str, messages: list[bytes]) -> None:
        topic = names.topic(self._project, self._cluster, channel)
        try:
            for sent in [
                self._publisher.publish(topic, data, retry=None, timeout=_TIMEOUT) for data in messages
            ]:
                sent.result(_TIMEOUT + 5)
        except _ERRORS as error:
            raise Unreachable(str(error)) from None

    def pull(self, handle: Callable[[bytes], None]) -> None:
        """Waits a while for feedback, and acknowledges each message once `handle` has returned for it."""
        subscription = names.subscription(self._project, self._cluster, "feedback")
        try:
            stream = self._stream = self._stream or _Stream(self._subscriber, subscription)
            if isinstance(messages := stream.take(), Exception):
                self._stream = None
                raise messages
        except EOFError:
            return
        except _ERRORS as error:
            raise Unreachable(str(error)) from None
        for received in messages:
            handle(received.message.data)
            stream.acknowledge(received.ack_id)


@cache
def _storage() -> Client:
    return Client(project=None)


def download(url: str, last_byte: int) -> bytes:
    try:
        blob = Blob.from_uri(url, _storage())
        return bytes(blob.download_as_bytes(end=last_byte, timeout=_TIMEOUT, retry=None))
    except (*_ERRORS, ValueError) as error:
        raise OSError(str(error)) from None
