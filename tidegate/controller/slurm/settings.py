"""The settings that slurmctld runs with, which need not be those of its files."""

import math
import re
from collections.abc import Callable

from tidegate.controller.slurm.client import RunCommand

_KEPT_FOR = 60.0


class Settings:
    def __init__(self, run: RunCommand, now: Callable[[], float]) -> None:
        self._run = run
        self._now = now
        self._read_at, self._shown = -math.inf, ""

    def values(self, key: str) -> list[str]:
        """Some settings can be given several times. Raises SlurmError."""
        if abs(self._now() - self._read_at) > _KEPT_FOR:
            self._read_at, self._shown = self._now(), self._run(["scontrol", "show", "config"])
        return re.findall(rf"^{key}(?:\[\d+\])? *= (\S+)", self._shown, re.MULTILINE)
