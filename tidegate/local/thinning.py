"""Losing most of a topic's messages, so that a quick timer stands for a slow one."""

import threading
import time
from collections import Counter
from typing import Annotated, Any

from pydantic import Field

from tidegate.local.pubsub import PubSub
from tidegate.local.scenario import Strict


class Rate(Strict):
    topic: str
    every_s: Annotated[float, Field(ge=0)]


class Thinning:
    def __init__(self, pubsub: PubSub) -> None:
        self._lock = threading.Lock()
        self._every: dict[str, float] = {}
        self._due: dict[str, float] = {}
        self._passed: Counter[str] = Counter()
        self._next_gate, pubsub.gate = pubsub.gate, self._admit

    def set(self, rate: Rate) -> None:
        """The topic's next message passes."""
        with self._lock:
            self._every[rate.topic], self._due[rate.topic] = rate.every_s, 0

    def passed(self) -> dict[str, int]:
        with self._lock:
            return dict(self._passed)

    def _admit(self, topic: str, message: Any) -> bool:
        name = topic.rpartition("/")[2]
        with self._lock:
            if (now := time.monotonic()) < self._due.get(name, 0):
                return False
            self._due[name] = now + self._every.get(name, 0)
            self._passed[name] += 1
        return self._next_gate(topic, message)
