"""Removing what is the cluster's but belongs to no node: misnamed machines, disks, policies, groups and templates."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial, wraps
from typing import ParamSpec

from functions import flex
from functions.errors import CloudError
from functions.machines import Json, Listing, Machine, Phase, generation_of, last_part, pages, unless_missing
from functions.planning.fences import FUNCTION_LIFE
from functions.records import Attempt
from functions.services import Services
from functions.store import Snapshot
from shared import logs, names
from shared.clock import backoff
from shared.config.nodesets import Kind

P = ParamSpec("P")
_LOOKS = 8  # at an operation that the next removal depends on: about a minute
_ADDRESSES = {
    "disk": ("disks", "disk", "id"),  # the node's next disk takes its name
    "placement": ("resourcePolicies", "resourcePolicy", "name"),
    "group": ("instanceGroupManagers", "instanceGroupManager", "name"),
    "template": ("instanceTemplates", "instanceTemplate", "name"),
}


@dataclass(frozen=True)
class Removal:
    kind: str
    name: str
    zone: str
    id: str
    why: str
    result: str  # "gone" once the cloud has said so, else "requested", or the cloud's refusal


def everything(services: Services, listings: Mapping[Kind, Listing]) -> list[Removal]:
    machines = [machine for listing in listings.values() for machine in listing.machines]
    return [
        *_misnamed(services, machines),
        *unused_disks(services),
        *_unused_policies(services, {machine.placement for machine in machines}),
        *_unused_groups(services),
        *_unused_templates(services),
    ]


def _result(remove: Callable[[], object]) -> str:
    try:
        remove()
    except CloudError as error:
        return f"refused: {error.text}"
    return "requested"


def _or_nothing(sweep: Callable[P, list[Removal]]) -> Callable[P, list[Removal]]:
    """One sweep's failure stops no other."""

    @wraps(sweep)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> list[Removal]:
        try:
            return sweep(*args, **kwargs)
        except CloudError as error:
            logs.warning("a sweep failed", sweep=sweep.__name__.strip("_"), error=error.text)
            return []

    return guarded


def _listed(services: Services, collection: str, expression: str) -> list[Json]:
    params = {"project": services.cluster.project, "filter": expression}
    return [
        each
        for page in pages(services.compute, f"{collection}.aggregatedList", params)
        for scope in page.get("items", {}).values()
        for each in scope.get(collection, ())
    ]


def _marked(services: Services, collection: str) -> list[Json]:
    mark = names.mark(services.cluster.name)
    return [
        each
        for each in _listed(services, collection, f'description="{mark}"')
        if each.get("description") == mark
    ]


def _open_attempts(services: Services) -> set[Attempt]:
    """Read after the listing: an attempt is stored before it makes anything."""
    return {
        record.attempt for record in Snapshot(services.documents, None).records.values() if record.attempt
    }


def _misnamed(services: Services, machines: Iterable[Machine]) -> list[Removal]:
    def remove(machine: Machine) -> Removal:
        ref, why = machine.ref, "it has the cluster's label, but no node could have its name"
        return Removal(
            ref.kind, ref.name, ref.zone, ref.id, why, _result(lambda: services.fleets[ref.kind].delete(ref))
        )

    return services.each(
        remove, [each for each in machines if not each.node and each.phase is not Phase.LEAVING]
    )


def _delete(services: Services, kind: str, why: str, thing: Json) -> Removal:
    collection, key, field = _ADDRESSES[kind]
    place = {scope: last_part(thing[scope]) for scope in ("zone", "region") if scope in thing}
    params: Json = {"project": services.cluster.project, key: thing[field]} | place

    def delete() -> None:
        operation = unless_missing(services.compute, f"{collection}.delete", params)
        _await(services, operation if kind == "group" else None)  # its template can go only after it

    return Removal(
        kind, thing["name"], next(iter(place.values()), "global"), thing["id"], why, _result(delete)
    )


def _await(services: Services, operation: Json | None) -> None:
    for looks in range(1, _LOOKS):
        if not operation or operation.get("status") == "DONE":
            return
        services.clock.sleep(backoff(looks, 1.0))
        where = {"project": services.cluster.project, "zone": last_part(operation["zone"])}
        operation = unless_missing(
            services.compute, "zoneOperations.get", where | {"operation": operation["name"]}
        )


@_or_nothing
def unused_disks(services: Services) -> list[Removal]:
    """Disks that outlived their VMs. They cost money, and keep the next VM from taking its name."""
    name = services.cluster.name
    disks = [
        d for d in _listed(services, "disks", f'labels.{names.CLUSTER_LABEL}="{name}"') if _is_unused(d, name)
    ]
    # During a create, a disk exists for a moment before its VM does.
    coming = {attempt.generation for attempt in _open_attempts(services)} if disks else ()
    remove = partial(_delete, services, "disk", "no VM uses it")
    return services.each(remove, [disk for disk in disks if generation_of(disk["labels"]) not in coming])


def _is_unused(disk: Json, cluster: str) -> bool:
    labels = disk.get("labels", {})
    made_by_us = labels.get(names.CLUSTER_LABEL) == cluster and names.GENERATION_LABEL in labels
    return (
        made_by_us and "zone" in disk and not disk.get("users") and disk.get("status") in ("READY", "FAILED")
    )


@_or_nothing
def _unused_policies(services: Services, used: Collection[str]) -> list[Removal]:
    """Google refuses to delete one that a VM has come to use since."""
    policies = [each for each in _marked(services, "resourcePolicies") if each["name"] not in used]
    coming = {attempt.placement for attempt in _open_attempts(services)} if policies else ()
    remove = partial(_delete, services, "placement", "no VM uses it")
    return services.each(remove, [each for each in policies if each["name"] not in coming])


def _without_attempts(services: Services, things: list[Json]) -> list[Json]:
    name = services.cluster.name
    coming = {flex.group_name(name, attempt) for attempt in _open_attempts(services)} if things else ()
    return [each for each in things if each["name"] not in coming]


@_or_nothing
def _unused_groups(services: Services) -> list[Removal]:
    """A group takes its VMs with it, so it must be empty, and sure to stay so."""
    groups = flex.Groups(services.compute, services.cluster)

    @_or_nothing
    def remove(group: Json) -> list[Removal]:
        zone, name = last_part(group["zone"]), group["name"]
        if (request := groups.request(zone, name)) and request.get("state") == "ACCEPTED":
            _await(services, groups.cancel(zone, name))
            request = groups.request(zone, name)
        # If Firestore was emptied, a function may still be about to give it its request.
        old = (
            services.clock.now()
            > datetime.fromisoformat(group["creationTimestamp"]).timestamp() + FUNCTION_LIFE
        )
        ended = request.get("state") in ("SUCCEEDED", "FAILED", "CANCELLED") if request else old
        if not ended or not groups.is_empty(zone, name):
            return []
        return [_delete(services, "group", "it is empty", group)]

    listed = _without_attempts(services, _marked(services, "instanceGroupManagers"))
    return [removal for removals in services.each(remove, listed) for removal in removals]


@_or_nothing
def _unused_templates(services: Services) -> list[Removal]:
    templates = _without_attempts(services, _marked(services, "instanceTemplates"))
    used = {group["name"] for group in _marked(services, "instanceGroupManagers")} if templates else ()
    remove = partial(_delete, services, "template", "no group uses it")
    return services.each(remove, [each for each in templates if each["name"] not in used])
