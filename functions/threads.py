"""Making calls at the same time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from functions.google import login

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(login.CONNECTIONS) as pool:
        return list(pool.map(function, items))


class Threads(Generic[T]):
    """A `Background`. A pool's threads would keep the process from ending while they wait."""

    def __init__(self) -> None:
        self._futures: set[Future[T]] = {Future()}  # one never ends, so there is always one to wait for

    def start(self, call: Callable[[], T]) -> None:
        def run() -> None:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

        self._futures.add(future := Future[T]())
        threading.Thread(target=run, daemon=True).start()

    def results(self, seconds: float) -> list[T]:
        done, self._futures = wait(self._futures, seconds, FIRST_COMPLETED)
        return [each.result() for each in done]
