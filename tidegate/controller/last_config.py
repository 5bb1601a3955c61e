"""The last config that worked, kept beside the ledger."""

import contextlib
import os
from functools import lru_cache
from pathlib import Path

from shared.config.faults import ConfigError
from shared.config.model import Cluster
from shared.config.parsing import parse


@lru_cache(maxsize=1)
def _parsed(content: bytes) -> Cluster:
    return parse(content, "the last working config")


class LastConfig:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "last-working-cluster.yaml"

    def recall(self) -> bytes | None:
        return self._path.read_bytes() if self._path.exists() else None

    def cluster(self, name: str | None = None) -> Cluster | None:
        """The one that the agent is running, unless it has another name."""
        with contextlib.suppress(ConfigError, OSError):
            found = _parsed(self._path.read_bytes())
            return found if name in (None, found.name) else None
        return None

    def keep(self, cluster: Cluster, content: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(self._path)
