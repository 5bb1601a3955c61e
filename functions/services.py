"""All that a function reaches outside itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from functions.documents import Documents
from functions.errors import CloudError
from functions.machines import Api, Batch, Fleet, Json, Machine, caught
from functions.records import MachineRef
from functions.tpus import Tpus
from functions.vms import Vms
from shared.clock import Clock
from shared.config.model import Cluster
from shared.config.nodesets import Kind

T = TypeVar("T")
R = TypeVar("R")
Place = tuple[Kind, str, str]  # zone and name follow the kind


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
    batch: Batch | None = None  # of Compute Engine; without it, its calls are made one by one

    @cached_property
    def _vms(self) -> Vms:
        return Vms(self.compute, self.cluster)

    @cached_property
    def fleets(self) -> dict[Kind, Fleet]:
        return {"vm": self._vms, "tpu": Tpus(self.tpu, self.cluster)}

    def _many(self, method: str, calls: Sequence[Json]) -> list[Json | CloudError]:
        if self.batch and len(calls) > 1:
            return self.batch(method, calls)
        return self.each(lambda params: caught(self.compute, method, params), calls)

    def delete_all(self, machines: Sequence[MachineRef]) -> dict[MachineRef, CloudError | None]:
        plain = [each for each in machines if each.kind == "vm" and not each.group]
        rest = [each for each in machines if each.kind != "vm" or each.group]
        errors = list(self._vms.delete_all(plain, self._many))
        errors += self.each(lambda each: caught(self.fleets[each.kind].delete, each), rest)
        return dict(zip([*plain, *rest], errors, strict=True))

    def get_all(self, places: Sequence[Place]) -> dict[Place, Machine | CloudError | None]:
        vms, rest = ([each for each in places if (each[0] == "vm") == wanted] for wanted in (True, False))
        found = list(self._vms.get_all([(zone, name) for _, zone, name in vms], self._many))
        found += self.each(lambda each: caught(self.fleets[each[0]].get, *each[1:]), rest)
        return dict(zip([*vms, *rest], found, strict=True))
