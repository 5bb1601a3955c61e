"""How a run's attempts end: by a refusal, by a look at an operation, or by waiting on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

from functions.model.api import Background, caught
from functions.model.errors import Cause, CloudError
from functions.model.machines import Outcome, Queued
from functions.model.records import Attempt
from functions.planning.attempts import refusal
from functions.planning.facts import Reply
from functions.run.services import Services
from shared import logs
from shared.clock import backoff
from shared.nodes import Node

_AWAITED_AT_ONCE = 100
_POLLS_A_SECOND = 40

Members = Mapping[Attempt, Sequence[Node]]
_Answer = tuple[Attempt, Outcome | Queued | CloudError | None]


class Operations:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._background: Background[_Answer] = services.background()
        self.outcomes: dict[str, Outcome] = {}
        self.ended: dict[str, tuple[Attempt, Outcome]] = {}  # but not yet taken
        self.queued: dict[str, str] = {}
        self.running: set[str] = set()
        self.unread: set[str] = set()
        self._has_news, self._first_ended_at = False, 0.0
        self._awaited: set[str] = set()
        self._refused_sends: dict[str, int] = {}
        self._asked_at: dict[str, float] = {}
        self._errors: Counter[str] = Counter()  # in a row

    def has_ended(self, attempt: Attempt) -> bool:
        return attempt.id in self.outcomes or attempt.id in self.ended

    def forget_resent(self, members: Members) -> None:
        """A refusal ends an attempt only if no other run has sent it again since."""
        for each in members:
            if self._refused_sends.get(each.id, each.sends) != each.sends:
                for memory in (self._refused_sends, self.outcomes, self.ended):
                    memory.pop(each.id, None)

    def poll(self, members: Members, replies: Mapping[str, Reply]) -> None:
        """Asks only about those that have an operation."""
        self.queued, fleets = {}, self._services.fleets

        def ask(attempt: Attempt) -> _Answer:
            return attempt, caught(fleets[attempt.offer.kind].poll, attempt, members[attempt])

        attempts = [each for each in members if not self.has_ended(each)]
        refusals = [(each, refusal(each, replies.get(each.id))) for each in attempts if not each.operation]
        self._refused_sends |= {each.id: each.sends for each, outcome in refusals if outcome}
        asked = self._services.each(ask, [each for each in attempts if each.operation])
        for answer in (*refusals, *asked):
            self._hear(*answer)
        self._collect(0)

    def wait(self, members: Members, seconds: float) -> bool:
        """Returns early if there is news, and whether there is. The waiting goes on in the background."""
        fresh = (each for each in members if each.id not in self._awaited and not self.has_ended(each))
        for attempt in list(islice(fresh, max(_AWAITED_AT_ONCE - len(self._awaited), 0))):
            self._awaited.add(attempt.id)
            self._background.start(partial(self._await, attempt, members[attempt], self._due(attempt)))
        return self._collect(seconds)

    def _due(self, attempt: Attempt) -> float:
        """The TPU API does not wait, and Compute Engine need not."""
        clock = self._services.clock
        if errors := self._errors[attempt.id]:
            return clock.now() + backoff(errors, clock.chance.random())
        pause = max(min((clock.now() - attempt.began) / 16, 5.0), 0.1, len(self._awaited) / _POLLS_A_SECOND)
        return self._asked_at.get(attempt.id, 0.0) + pause

    def _await(self, attempt: Attempt, nodes: Sequence[Node], due: float) -> _Answer:
        clock = self._services.clock
        if (pause := due - clock.now()) > 0:
            clock.sleep(pause)
        self._asked_at[attempt.id] = clock.now()
        return attempt, caught(self._services.fleets[attempt.offer.kind].poll, attempt, nodes, wait=True)

    def _collect(self, seconds: float) -> bool:
        answers = self._background.results(seconds)
        self._awaited.difference_update(attempt.id for attempt, _ in answers)
        return sum(self._hear(*answer) for answer in answers if not self.has_ended(answer[0])) > 0

    def _hear(self, attempt: Attempt, outcome: Outcome | Queued | CloudError | None) -> bool:
        """Returns whether a plan could change by it."""
        id_, was_unread = attempt.id, attempt.id in self.unread
        self.running.discard(id_)
        if isinstance(outcome, CloudError):
            logs.warning("an operation could not be read", operation=attempt.operation, error=outcome.text)
            self._errors[id_] += 1
            self.unread.update([id_] if outcome.cause is not Cause.THROTTLED else ())
            return id_ in self.unread and not was_unread
        del self._errors[id_]
        self.unread.discard(id_)
        if isinstance(outcome, Queued):
            self.queued[id_] = outcome.text
        elif outcome:
            self._first_ended_at = self._first_ended_at if self.ended else self._services.clock.now()
            self.ended[id_], self._has_news = (attempt, outcome), True
        elif attempt.operation:
            self.running.add(id_)
        return bool(outcome) or was_unread

    def take(self, patience: float | None) -> list[tuple[Attempt, Outcome]]:
        """Comes before the machines are read, which must be no earlier than an attempt's end to show what it left.

        With `patience`, creates that succeeded first give their room to the next ones. They are taken a round later,
        or after that many seconds.
        """
        has_news, self._has_news = self._has_news, False
        if patience is not None and not any(outcome.error for _, outcome in self.ended.values()):
            waited = self._services.clock.now() - self._first_ended_at
            if has_news or waited < patience:
                return []
        taken, self.ended = list(self.ended.values()), {}
        self.outcomes |= {attempt.id: outcome for attempt, outcome in taken}
        return taken
