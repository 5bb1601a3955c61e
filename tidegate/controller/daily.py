"""Records as JSON lines in a file for each day, of which the oldest are deleted."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

VERSION = 1
_DAY = 86_400


class Line(BaseModel):
    version: int = VERSION


L = TypeVar("L", bound=Line)


def _day(at: float) -> str:
    return f"{datetime.fromtimestamp(max(at, 0), UTC):%Y-%m-%d}"


class Daily(Generic[L]):
    def __init__(self, folder: Path, name: str, model: type[L], days: int, mode: int) -> None:
        self._folder = folder
        self._name = name
        self._model = model
        self._days = days
        self._mode = mode

    def _path(self, at: float) -> Path:
        return self._folder / f"{self._name}-{_day(at)}.jsonl"

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._name}-*.jsonl"))

    def append(self, records: Iterable[L], now: float) -> None:
        # Each begins with its newline, so that a write that was cut short spoils no later one.
        lines = "".join(
            f'\n{{"version":{VERSION},{each.model_dump_json(exclude_defaults=True)[1:]}' for each in records
        )
        if not lines:
            return
        if not (path := self._path(now)).exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            for old in self._paths():
                if old < self._path(now - self._days * _DAY):
                    old.unlink(missing_ok=True)
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, self._mode)) as file:
            file.write(lines.encode())

    def days(self, since: float = 0.0, holding: str = "") -> Iterator[list[L]]:
        """Each day's records, newest day first. Only lines with the text `holding` are read."""
        for path in reversed(self._paths()):
            if path >= self._path(since):
                yield list(self._read(path, holding.encode()))

    def _read(self, path: Path, holding: bytes) -> Iterator[L]:
        for line in dict.fromkeys(path.read_bytes().splitlines()):
            with contextlib.suppress(ValidationError):
                if holding in line and (record := self._model.model_validate_json(line)).version == VERSION:
                    yield record
