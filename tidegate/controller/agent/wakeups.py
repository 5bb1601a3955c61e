"""Hearing that a hook has run."""

import os
import select
from pathlib import Path


class Fifo:
    """One that hooks write to. It is made anew if it is removed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fifo = self._open()

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)
        os.mkfifo(self._path)
        return os.open(self._path, os.O_RDWR | os.O_NONBLOCK)

    def read(self) -> bytes:
        """All that it holds, or nothing after a second."""
        if select.select([self._fifo], [], [], 1.0)[0]:
            return os.read(self._fifo, 1 << 20)
        if not self._path.exists() or not os.path.samestat(self._path.stat(), os.fstat(self._fifo)):
            old, self._fifo = self._fifo, self._open()
            os.close(old)
        return b""


class Listener:
    def __init__(self, path: Path, ledger: Path | None) -> None:
        """Given the ledger, it also watches that, for the hooks of another controller."""
        self._fifo = Fifo(path)
        self._ledger = ledger
        self._size = 0

    def wait(self) -> bool:
        if self._fifo.read():
            return True
        if self._ledger and self._ledger.exists() and (size := self._ledger.stat().st_size) != self._size:
            self._size = size
            return True
        return False
