"""Compute Engine's rate quotas. Each refills at the start of its period."""

from collections import Counter

from tidegate.local.scenario import ApiError, Scenario

_BULK_REQUESTS_A_SECOND = 20
_READS = ("get", "list", "aggregatedList", "wait")


class Rates:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._periods: dict[str, float] = {}
        self._used: Counter[str] = Counter()

    def spend(self, method: str) -> None:
        settings, verb = self._scenario.settings, method.rpartition(".")[2]
        if verb == "bulkInsert":
            self._spend("Bulk requests per second", 1, _BULK_REQUESTS_A_SECOND)
        if verb.startswith(_READS):
            self._spend("Read requests per minute", 60, settings.reads_a_minute)
        else:
            self._spend("Write requests per minute", 60, settings.writes_a_minute)

    def _spend(self, quota: str, seconds: int, limit: int | None) -> None:
        if limit is None:
            return
        if self._periods.get(quota) != (period := self._scenario.now() // seconds):
            self._periods[quota], self._used[quota] = period, 0
        if self._used[quota] >= limit:
            raise ApiError(403, "rateLimitExceeded", f"Quota exceeded for the limit '{quota}'.")
        self._used[quota] += 1
