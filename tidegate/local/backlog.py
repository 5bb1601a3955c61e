"""The messages that wait in a pull subscription, and their leases, for Pull and for StreamingPull."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from google.pubsub_v1 import types
from grpc import RpcError, ServicerContext, StatusCode

# A reply may give fewer than asked, and a client of an emulator takes no more than this.
_FULL_REPLY = 4_000_000
_LONGEST_PULL = 10.0
_ONLY_AT_FIRST = ("subscription", "max_outstanding_messages", "max_outstanding_bytes", "protocol_version")


class Backlog:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ids = itertools.count(1)
        self._waiting: dict[str, tuple[float, Any]] = {}  # by ack id: when it is due, and it

    def add(self, message: Any) -> None:
        with self._changed:
            self._waiting[str(next(self._ids))] = 0.0, message
            self._changed.notify_all()

    def acknowledge(self, ids: Iterable[str]) -> None:
        with self._changed:
            for id_ in ids:
                self._waiting.pop(id_, None)
            self._changed.notify_all()

    def postpone(self, seconds: Iterable[tuple[str, int]]) -> None:
        with self._changed:
            for id_, each in seconds:
                if id_ in self._waiting:
                    self._waiting[id_] = time.monotonic() + each, self._waiting[id_][1]
            self._changed.notify_all()

    def _lease(self, reply: Any, seconds: int, count: float, size: float = math.inf) -> Any:
        """Adds those that are due to the reply, or else waits a moment."""
        now, taken = time.monotonic(), 0
        for id_, (when, message) in self._waiting.items():
            if when <= now:
                full = taken and taken + message.ByteSize() > _FULL_REPLY
                if full or taken >= size or len(reply.received_messages) >= count:
                    break
                taken += message.ByteSize()
                self._waiting[id_] = now + seconds, message
                reply.received_messages.add(ack_id=id_, message=message)
        if not reply.received_messages:
            self._changed.wait(0.2)
        return reply

    def pull(self, count: int, seconds: int, context: ServicerContext) -> Any:
        reply = types.PullResponse.pb()()
        until = time.monotonic() + min(_LONGEST_PULL, context.time_remaining() * 0.9 - 0.2)
        with self._changed:
            while context.is_active():
                if self._lease(reply, seconds, count).received_messages or time.monotonic() >= until:
                    break
        return reply

    def stream(self, first: Any, rest: Iterator[Any], context: ServicerContext) -> Iterator[Any]:
        """Like Google's, it ends only with an error. It yields None while it has nothing to send."""
        seconds, ends = [first.stream_ack_deadline_seconds], list[tuple[StatusCode, str]]()

        def listen() -> None:
            with contextlib.suppress(RpcError):
                for request in itertools.chain([first], rest):
                    if fault := _fault_in(request, request is first):
                        ends.append((StatusCode.INVALID_ARGUMENT, fault))
                        return
                    seconds[0] = request.stream_ack_deadline_seconds or seconds[0]
                    self.acknowledge(request.ack_ids)
                    self.postpone(
                        zip(request.modify_deadline_ack_ids, request.modify_deadline_seconds, strict=True)
                    )
            ends.append((StatusCode.UNAVAILABLE, "The client has closed the stream."))

        if fault := _fault_in(first, True):
            context.abort(StatusCode.INVALID_ARGUMENT, fault)
        threading.Thread(target=listen, daemon=True).start()
        limits = first.max_outstanding_messages, first.max_outstanding_bytes
        count, size = (limit if limit > 0 else math.inf for limit in limits)
        sent: dict[str, int] = {}  # the size of each that is outstanding
        while context.is_active() and not ends:
            with self._changed:
                now, waiting = time.monotonic(), self._waiting
                sent = {id_: each for id_, each in sent.items() if id_ in waiting and waiting[id_][0] > now}
                room = count - len(sent), size - sum(sent.values())
                reply = self._lease(types.StreamingPullResponse.pb()(), seconds[0], *room)
            sent |= {each.ack_id: each.message.ByteSize() for each in reply.received_messages}
            yield reply if reply.received_messages else None
        if ends:
            context.abort(*ends[0])


def _fault_in(request: Any, is_first: bool) -> str:
    deadline = request.stream_ack_deadline_seconds
    if (deadline or is_first) and not 10 <= deadline <= 600:
        return "The stream's ack deadline must be from 10 to 600 seconds."
    if not is_first and any(getattr(request, name) for name in _ONLY_AT_FIRST):
        return "The subscription and the flow control can be set only in the first request."
    seconds = request.modify_deadline_seconds
    if len(seconds) != len(request.modify_deadline_ack_ids) or any(each < 0 for each in seconds):
        return "Each ack id whose deadline is modified needs a deadline of 0 or more."
    return ""
