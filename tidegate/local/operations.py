"""Compute Engine's operations, and its lists."""

import re
import uuid
from collections.abc import Callable, Iterable, Sequence

from tidegate.local.scenario import Json, Scenario, invalid, not_found

BASE = "https://www.googleapis.com/compute/v1"


def matcher(expression: str) -> Callable[[Json], bool]:
    """Only `field=value` and `field!=value`, where the field may be a path such as labels.key."""
    if not expression:
        return lambda resource: True
    match = re.fullmatch(r'\(?([\w.-]+) ?(!?=) ?"?([^"()]*)"?\)?', expression)
    if not match:
        raise invalid(f"The local cloud does not support the filter {expression!r}.")
    first, _, rest = match[1].partition(".")
    same, value = match[2] == "=", match[3]
    return lambda each: ((each.get(first, {}).get(rest) if rest else each.get(first)) == value) is same


def aggregated(scenario: Scenario, params: Json, kind: str, resources: Iterable[Json]) -> Json:
    scenario.reach_all()
    size, away = int(params.get("maxResults", 0)), scenario.settings.unreachable_zones
    if size > 500:
        raise invalid("Invalid value for field 'maxResults': it must be at most 500.")
    own, matches = f"{BASE}/projects/{params['project']}/", matcher(params.get("filter", ""))
    ours = (each for each in resources if each["selfLink"].startswith(own))
    found = [each for each in ours if each.get("zone", "").rpartition("/")[2] not in away and matches(each)]
    page, more = scenario.page(found, lambda each: each["selfLink"], params.get("pageToken", ""), size)
    away = [] if kind == "instanceTemplates" else away  # no zone holds those
    items: Json = {}
    for each in page:
        items.setdefault(each["selfLink"].removeprefix(own).rsplit("/", 2)[0], {kind: []})[kind].append(each)
    return {"items": items, **more, **({"unreachables": [f"zones/{zone}" for zone in away]} if away else {})}


def zonal(scenario: Scenario, params: Json, resources: list[Json]) -> Json:
    token, size = params.get("pageToken", ""), int(params.get("maxResults", 0))
    page, more = scenario.page(resources, lambda each: each["selfLink"], token, size)
    return {**({"items": page} if page else {}), **more}


def _scope(params: Json) -> str:
    return next((f"{key}s/{params[key]}" for key in ("zone", "region") if key in params), "global")


class Operations:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._by_name: dict[tuple[str, str], Json] = {}
        self._by_request: dict[tuple[str, str], tuple[float, Json]] = {}
        self._waiters: dict[str, list[Callable[[], None]]] = {}

    def repeated(self, params: Json) -> Json | None:
        """The operation of an earlier call with the same request id."""
        if "requestId" not in params:
            return None
        try:
            if not uuid.UUID(params["requestId"]).int:
                raise ValueError
        except ValueError:
            raise invalid("Invalid value for field 'requestId': it must be a UUID other than zero.") from None
        when, operation = self._by_request.get((_scope(params), params["requestId"]), (0.0, None))
        lifetime = self._scenario.settings.request_id_lifetime_s
        return operation if self._scenario.now() < when + lifetime else None

    def begin(self, params: Json, kind: str, target: str) -> Json:
        id_ = self._scenario.new_id()
        scope = f"{BASE}/projects/{params['project']}/{_scope(params)}"
        operation: Json = {
            "kind": "compute#operation",
            "id": id_,
            "name": f"operation-{id_}",
            **{key: scope for key in ("zone", "region") if key in params},
            "operationType": kind,
            "targetLink": f"{BASE}/{target}",
            "status": "RUNNING",
            "user": self._scenario.settings.user,
            "insertTime": self._scenario.timestamp(),
            "selfLink": f"{scope}/operations/operation-{id_}",
        }
        self._by_name[_scope(params), operation["name"]] = operation
        if "requestId" in params:
            operation["clientOperationId"] = params["requestId"]
            self._by_request[_scope(params), params["requestId"]] = self._scenario.now(), operation
        return operation

    def at_once(self, params: Json, kind: str, target: str) -> Json:
        operation = self.begin(params, kind, target)
        self.end(operation)
        return operation

    def later(self, params: Json, kind: str, target: str, seconds: float, change: Callable[[], None]) -> Json:
        """One that makes its change, and ends, after so long."""
        operation = self.begin(params, kind, target)

        def end() -> None:
            change()
            self.end(operation)

        self._scenario.after(seconds, end)
        return operation

    def end(self, operation: Json, status: int = 0, errors: Sequence[tuple[str, str]] = ()) -> None:
        operation |= {"status": "DONE", "progress": 100, "endTime": self._scenario.timestamp()}
        if errors:
            operation["error"] = {"errors": [{"code": code, "message": message} for code, message in errors]}
            operation["httpErrorStatusCode"] = status
        for waiter in self._waiters.pop(operation["name"], ()):
            waiter()

    def when_done(self, operation: Json, waiter: Callable[[], None]) -> None:
        if operation["status"] == "DONE":
            waiter()
        else:
            self._waiters.setdefault(operation["name"], []).append(waiter)

    def forget_ended(self) -> None:
        """As Google does after some hours."""
        self._by_name = {key: each for key, each in self._by_name.items() if each["status"] != "DONE"}

    def get(self, params: Json, _: Json) -> Json:
        if operation := self._by_name.get((_scope(params), params["operation"])):
            return operation
        raise not_found(f"projects/{params['project']}/{_scope(params)}/operations/{params['operation']}")

    def list_all(self, params: Json, _: Json) -> Json:
        return aggregated(self._scenario, params, "operations", self._by_name.values())

    def list(self, params: Json, _: Json) -> Json:
        matches, asked = matcher(params.get("filter", "")), _scope(params)
        found = [each for (scope, _), each in self._by_name.items() if scope == asked and matches(each)]
        return {"kind": "compute#operationList", **zonal(self._scenario, params, found)}
