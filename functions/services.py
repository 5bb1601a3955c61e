"""All that a function reaches outside itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from functions.documents import Documents
from functions.machines import Api, Fleet
from functions.tpus import Tpus
from functions.vms import Vms
from shared.clock import Clock
from shared.config.model import Cluster
from shared.config.nodesets import Kind

T = TypeVar("T")
R = TypeVar("R")


class Each(Protocol):
    """Like `map`, but may make the calls at the same time."""

    def __call__(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]: ...


@dataclass(frozen=True)
class Services:
    cluster: Cluster
    compute: Api
    tpu: Api
    documents: Documents
    publish: Callable[[str, bytes], None]  # to one of the cluster's channels; raises CloudError
    clock: Clock
    each: Each

    @cached_property
    def fleets(self) -> dict[Kind, Fleet]:
        return {"vm": Vms(self.compute, self.cluster), "tpu": Tpus(self.tpu, self.cluster)}
