"""How fast Pub/Sub pushes to one subscription: its slow start, and its backoff after failures.

Google documents the rules at https://cloud.google.com/pubsub/docs/push, but not every figure. It gives the first window
as a small single digit, and two points of the backoff: about 0.5 s at one failure a second, and 30 to 60 s at five.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

_FIRST = 3
_LINEAR_FROM = 3_000
_RATE_OVER = 5.0  # seconds


class PushWindow:
    def __init__(self, closed: threading.Event, now: Callable[[], float] = time.monotonic) -> None:
        self._closed = closed
        self._now = now
        self._lock = threading.Lock()
        self._queue: deque[threading.Event] = deque()
        self._failures: deque[float] = deque()
        self._outstanding = 0
        self.size = float(_FIRST)
        self.paused_until = 0.0

    def join(self) -> threading.Event:
        """Takes a place in the queue, for `enter`."""
        with self._lock:
            self._queue.append(turn := threading.Event())
            self._admit()
        return turn

    def enter(self, turn: threading.Event) -> bool:
        """Waits until the push may be sent, after which `leave` must follow. False if the cloud has closed."""
        while not turn.wait(0.1) and not self._closed.is_set():
            with self._lock:
                self._admit()
        return turn.is_set()

    def leave(self, acknowledged: bool) -> None:
        with self._lock:
            self._outstanding -= 1
            if acknowledged:  # one more for each doubles it in a round
                self.size += 1 if self.size < _LINEAR_FROM else 1 / self.size
            else:
                self._back_off(self._now())
            self._admit()

    def _back_off(self, now: float) -> None:
        self.size = max(self.size / 2, 1)
        self._failures.append(now)
        while self._failures[0] <= now - _RATE_OVER:
            self._failures.popleft()
        rate = len(self._failures) / _RATE_OVER
        self.paused_until = max(self.paused_until, now + min(0.1 * 5 ** min(rate, 5), 60))

    def _admit(self) -> None:
        while self._queue and self._outstanding + 1 <= self.size and self._now() >= self.paused_until:
            self._outstanding += 1
            self._queue.popleft().set()
