"""Calling a Google API, in the terms of its discovery document."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, ParamSpec, Protocol, TypeVar

from functions.model.errors import Cause, CloudError

Json = dict[str, Any]
P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
# Makes one method's call with each of these parameters, which may hold a `body`. Gives each one's reply or error.
Batch = Callable[[str, Sequence[Json]], list[Json | CloudError]]


class Api(Protocol):
    """A Google API in the terms of its discovery document. Raises CloudError."""

    def __call__(self, method: str, params: Json, body: Json | None = None) -> Json: ...


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def pages(api: Api, method: str, params: Json) -> Iterator[Json]:
    page = api(method, params)
    yield page
    while token := page.get("nextPageToken"):
        page = api(method, params | {"pageToken": token})
        yield page


def unless_missing(api: Api, method: str, params: Json, body: Json | None = None) -> Json | None:
    try:
        return api(method, params, body)
    except CloudError as error:
        if error.cause is Cause.MISSING:
            return None
        raise


def caught(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | CloudError:
    try:
        return call(*args, **kwargs)
    except CloudError as error:
        return error


def last_part(url: str) -> str:
    return url.rpartition("/")[2]


class Each(Protocol):
    """Like `map`, but may make the calls at the same time."""

    def __call__(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]: ...


class Background(Protocol[T]):
    """Calls that go on while their caller does something else."""

    def start(self, call: Callable[[], T]) -> None: ...

    def results(self, seconds: float) -> list[T]:
        """Of those that have ended. It waits that long for the first, and raises what one of them raised."""
