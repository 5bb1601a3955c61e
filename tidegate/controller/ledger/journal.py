"""The ledger's file: lines of JSON, appended under a lock. The hooks import this, so it must load quickly."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shared.stamps import MAX_BELIEVED

VERSION = 1
TAIL = 16_384  # bytes; all that is read of a file whose beginning is known, or is not needed


def line(counter: int, **fields: object) -> bytes:
    """Every line carries the last stamp, so a hook needs to read only the last line."""
    record = {"version": VERSION, "counter": counter, **fields}
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"


def ending(text: bytes, counter: int) -> bytes:
    """A line for the end of the file. A long one is followed by a short one, to spare the next hook reading it."""
    return text if len(text) < TAIL else text + line(counter)


def last_counter(content: bytes) -> int:
    """Of the last line that can be ours. With none, stamps go on from the clock."""
    end = len(content)
    while end > 0:
        start = content.rfind(b"\n", 0, end - 1) + 1
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            if (
                type(counter := json.loads(content[start:end])["counter"]) is int
                and 0 <= counter < MAX_BELIEVED
            ):
                return counter
        end = start
    return 0


class Journal:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "ledger"
        self.wake_path = state_dir / "agent.wake"
        self.agent_lock_path = state_dir / "agent.lock"
        self._lock_path = state_dir / "ledger.lock"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock_path.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def read(self, start: int = 0) -> bytes:
        """Up to the end of the last whole line: a writer that was killed may have left part of one."""
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                content = file.read()
        except FileNotFoundError:
            return b""
        return content[: content.rfind(b"\n") + 1]

    def end(self) -> tuple[int, int]:
        """The size of the whole lines, and the last counter."""
        with suppress(FileNotFoundError):
            for start in (max(self.path.stat().st_size - TAIL - 1, 0), 0):
                content = self.read(start)
                counter = last_counter(content.partition(b"\n")[2] if start else content)
                if counter or not start:
                    return start + len(content), counter
        return 0, 0

    def append(self, size: int, addition: bytes) -> None:
        """`size` is that of the whole lines, as read under the same lock."""
        with self.path.open("ab") as file:
            file.truncate(size)
            file.write(addition)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
