"""The agent's three jobs: publishing wants, taking in feedback, and keeping the ledger and Slurm in step."""

from collections.abc import Callable
from pathlib import Path

from shared import logs
from shared.clock import Clock
from shared.config.model import Cluster
from shared.messages import BadMessage, Event, EventKind, decode_feedback, encode_event
from shared.nodes import Node
from tidegate.controller import pulse, reports
from tidegate.controller.entries import Entry
from tidegate.controller.job_details import JobDetails
from tidegate.controller.ledger import Ledger
from tidegate.controller.memory import Memory
from tidegate.controller.reconciler import Reconciler
from tidegate.controller.slurm import Run, Slurm

_KEPT_FILES = 50


class Agent:
    """Each job may run in a thread of its own. `cluster` may be replaced at any time."""

    def __init__(
        self,
        cluster: Cluster,
        state_dir: Path,
        run: Run,
        publish: Callable[[str, bytes], None],
        clock: Clock,
        since: float,
    ) -> None:
        """Stamps from before `since` may have come from a backup."""
        self.cluster = cluster
        self._state_dir = state_dir
        self._ledger = Ledger(state_dir)
        self._memory = Memory(since)
        slurm = Slurm(cluster.name, run)
        self._reconciler = Reconciler(self._ledger, slurm, clock, self._memory)
        self._details = JobDetails(slurm)
        self.pulse = pulse.read(state_dir)
        self._publish = publish
        self._clock = clock
        self._published: dict[Node, int] = {}

    def reconcile(self, stamped: Callable[[], None] = lambda: None) -> bool:
        return self._reconciler.reconcile(self.cluster, stamped)

    def _publishable(self) -> dict[Node, Entry]:
        with self._ledger.open(self.cluster) as state:
            return {
                node: self._memory.with_floor(node, entry)
                for node, entry in state.entries.items()
                if entry.stamp and not self._memory.doubts(node, entry)
            }

    def publish_changes(self) -> None:
        entries = self._publishable()
        changed = {n: e for n, e in entries.items() if e.stamp != self._published.get(n, 0) and not e.report}
        known = self._details.wants(self.cluster, entries) if changed else {}
        kinds: tuple[tuple[EventKind, bool], ...] = (("resume", True), ("suspend", False))
        for kind, up in kinds:
            if part := {node: entry for node, entry in changed.items() if entry.up == up}:
                wants = {node: known[node] for node in part}
                self._send(Event(kind, wants))
                self._published |= {node: entry.stamp for node, entry in part.items()}
                logs.about(self.cluster.name, wants, f"published: {kind}")

    def publish_sync(self) -> None:
        entries = self._publishable()
        answered = frozenset(node for node, entry in entries.items() if entry.answered)
        self._send(Event("sync", self._details.wants(self.cluster, entries), answered))

    def _send(self, event: Event) -> None:
        self._publish(event.kind, encode_event(self.cluster.name, event))

    def receive(self, data: bytes) -> None:
        """When this returns, the message may be acknowledged."""
        try:
            feedback, as_of, notices = decode_feedback(self.cluster.name, data)
        except BadMessage as error:
            path = self._keep("rejected", f"{self._clock.now():.6f}", data)
            logs.error("a message was set aside", error=str(error), path=path)
            return
        for notice in notices:
            self.pulse.take(notice)
        for item in feedback:
            if item.kind == "console":
                name = f"{item.node.name(self.cluster.name)}.{item.stamp}.log"
                logs.warning(
                    "a machine never joined Slurm", console=self._keep("consoles", name, item.text.encode())
                )
        with self._ledger.open(self.cluster) as state:
            for item in feedback:
                reports.take(state, self.cluster, item, as_of)

    def _keep(self, folder: str, name: str, content: bytes) -> Path:
        path = self._state_dir / folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        for old in sorted(path.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-_KEPT_FILES]:
            old.unlink()
        return path
