"""The cluster's TPUs. A slice is one machine, whatever its number of hosts, and so is a queued resource."""

import re
from collections.abc import Iterator, Sequence

from functions.fleets import tpu_specs, user_resources
from functions.model import errors
from functions.model.api import Api, Json, last_part, pages, seconds, unless_missing
from functions.model.errors import Cause, CloudError
from functions.model.machines import (
    FORGOTTEN,
    WITHDRAWN,
    Listing,
    Machine,
    Outcome,
    Phase,
    Queued,
    generation_of,
    request_id,
)
from functions.model.records import Attempt, MachineRef
from shared import nodes as node_names
from shared import ownership
from shared.catalog import shapes
from shared.config.model import Cluster
from shared.names import CLUSTER_LABEL
from shared.nodes import Node

_PHASES = {
    **dict.fromkeys(["ACCEPTED", "WAITING_FOR_RESOURCES"], Phase.QUEUED),
    "READY": Phase.RUNNING,
    **dict.fromkeys(["RESTARTING", "REIMAGING", "REPAIRING", "HIDING", "HIDDEN", "UNHIDING"], Phase.HALTED),
    **dict.fromkeys(["DELETING", "STOPPING", "SUSPENDING"], Phase.LEAVING),
    **dict.fromkeys(["STOPPED", "PREEMPTED", "TERMINATED", "SUSPENDED", "FAILED"], Phase.DEAD),
}
_SUFFIX = re.compile(r"-([gq])\d+-[0-9a-f]{6}$")  # q if a queued resource has the same name


def node_name(tpu_name: str) -> str:
    """The name of the slice's first host."""
    return _SUFFIX.sub("", tpu_name)


def _is_queued(name: str) -> bool:
    return bool((suffix := _SUFFIX.search(name)) and suffix[1] == "q")


def _as_node(resource: Json) -> Json:
    specs = resource.get("tpu", {}).get("nodeSpec") or [{}]
    state = resource.get("state", {}).get("state", "")
    return dict(specs[0].get("node", {})) | {"name": resource["name"], "state": state}


def _type_of(tpu: Json) -> str:
    config = tpu.get("acceleratorConfig", {})
    if "type" in config and re.fullmatch(r"\d+(x\d+)*", config.get("topology", "")):
        return shapes.tpu_type(config["type"].lower().replace("_", ""), config["topology"])
    return str(tpu.get("acceleratorType", ""))


def _failure(status: Json) -> CloudError:
    return errors.from_tpu_operation(status.get("code", 2), status.get("message", ""))


class Tpus:
    def __init__(self, tpu: Api, compute: Api, cluster: Cluster, destroying: bool = False) -> None:
        """When `destroying`, it preserves nothing, whatever the file says."""
        self._tpu = tpu
        self._compute = compute
        self._cluster = cluster
        self._destroying = destroying

    def _location(self, zone: str) -> str:
        return f"projects/{self._cluster.project}/locations/{zone}"

    def _path(self, zone: str, name: str, collection: str = "nodes") -> str:
        return f"{self._location(zone)}/{collection}/{name}"

    def _read(self, zone: str, name: str, collection: str = "nodes") -> Json | None:
        return unless_missing(self._tpu, f"{collection}.get", {"name": self._path(zone, name, collection)})

    def list(self, zone: str = "") -> Listing:
        unreachable = set[str]()

        def listed(collection: str) -> Iterator[Json]:
            for page in pages(self._tpu, f"{collection}.list", {"parent": self._location(zone or "-")}):
                unreachable.update(map(last_part, page.get("unreachable", ())))
                yield from page.get(collection, ())

        try:
            requests = list(map(_as_node, listed("queuedResources")))
        except CloudError as error:
            # Any that a cluster has without asking for them are left from an earlier config.
            queues = any(
                each.kind == "tpu" and each.queue_seconds for each in self._cluster.nodesets.values()
            )
            if error.passing or queues or self._destroying:
                raise
            requests = []
        # Once a queued resource has its node, that speaks for both.
        machines = (self._machine(each) for each in (*requests, *listed("nodes")) if self._is_ours(each))
        by_place = {(each.ref.zone, each.ref.name): each for each in machines}
        return Listing(tuple(by_place.values()), frozenset(unreachable))

    def get(self, zone: str, name: str) -> Machine | None:
        if tpu := self._read(zone, name):
            return self._machine(tpu)
        resource = self._read(zone, name, "queuedResources") if _is_queued(name) else None
        return self._machine(_as_node(resource)) if resource else None

    def _is_ours(self, tpu: Json) -> bool:
        return bool(tpu.get("labels", {}).get(CLUSTER_LABEL) == self._cluster.name)

    def _is_preserved(self, name: str) -> bool:
        node = node_names.parse(self._cluster.name, name)
        nodeset = self._cluster.nodeset_of(node) if node else None
        return bool(nodeset and nodeset.preserve) and not self._destroying

    def _machine(self, tpu: Json) -> Machine:
        *_, zone, _, name = tpu["name"].split("/")
        addresses = tuple(each.get("ipAddress", "") for each in tpu.get("networkEndpoints", ()))
        generation, state = generation_of(tpu.get("labels", {})), tpu.get("state", "")
        # A preserved TPU was created long before its latest start.
        is_unique = _SUFFIX.search(name)
        id_, created = (name, tpu.get("createTime")) if is_unique else (f"{name}@{generation}", None)
        stopped = state == "STOPPED" and self._is_ours(tpu) and self._is_preserved(name)
        return Machine(
            MachineRef("tpu", zone, name, id_, generation, _type_of(tpu), created=seconds(created)),
            ownership.node_of(self._cluster, node_name(name), tpu.get("labels", {})),
            Phase.STOPPED if stopped else _PHASES.get(state, Phase.BOOTING),
            state,
            addresses if all(addresses) else (),
        )

    def name(self, node: Node, attempt: Attempt) -> str:
        # TPUs have no request id and are deleted by name, so only those that `tpu_locks` guards may share one.
        suffix = f"-{'q' if attempt.offer.queues else 'g'}{attempt.generation}-{attempt.id[:6]}"
        return node.name(self._cluster.name) + ("" if attempt.fixed_name else suffix)

    def create(self, attempt: Attempt, nodes: Sequence[Node]) -> str:
        offer, name = attempt.offer, self.name(nodes[0], attempt)
        params = {"parent": self._location(offer.zone)}
        if attempt.fixed_name and (tpu := self.get(offer.zone, name)):
            return self._start(tpu, attempt)
        nodeset = self._cluster.nodesets[nodes[0].nodeset]
        network = user_resources.network(self._compute, self._cluster, nodeset)
        if offer.queues:
            method = f"{'v2alpha1/' if offer.provisioning == 'flex_start' else ''}queuedResources.create"
            params |= {"queuedResourceId": name, "requestId": request_id(attempt)}
            body = tpu_specs.queued_resource(self._cluster, nodes[0], attempt, name, network)
        else:
            method, body = "nodes.create", tpu_specs.node(self._cluster, nodes[0], attempt, network)
            params["nodeId"] = name
        try:
            return str(self._tpu(method, params, body)["name"])
        except CloudError as error:
            if error.cause is Cause.EXISTS:
                return self._path(offer.zone, name)
            raise

    def _start(self, tpu: Machine, attempt: Attempt) -> str:
        """It takes its new generation while it is stopped, so that it never runs under the old one."""
        ref, path = tpu.ref, self._path(tpu.ref.zone, tpu.ref.name)
        if tpu.phase is not Phase.STOPPED or not tpu.node:
            if tpu.node and attempt.made(ref):
                return path
            raise CloudError(Cause.EXISTS, f"the TPU {ref.name} is there already, and is {tpu.status}")
        if ref.machine_type != attempt.offer.machine_type:
            problem = f"the preserved TPU {ref.name} is a {ref.machine_type}; delete it"
            raise CloudError(Cause.INVALID, problem)
        if ref.generation == attempt.generation:
            return str(self._tpu("nodes.start", {"name": path}, {})["name"])
        fresh = tpu_specs.node(self._cluster, tpu.node, attempt)
        changes = {key: fresh[key] for key in ("labels", "metadata")}
        self._tpu("nodes.patch", {"name": path, "updateMask": "labels,metadata"}, changes)
        return ""

    def find(self, attempt: Attempt, nodes: Sequence[Node]) -> str | None:
        """With the operation's name lost, the TPU's own path stands in for it."""
        zone, name = attempt.offer.zone, self.name(nodes[0], attempt)
        tpu = self.get(zone, name)
        started = tpu and attempt.made(tpu.ref) and tpu.phase is not Phase.STOPPED
        return self._path(zone, name) if started else None

    def poll(self, attempt: Attempt, nodes: Sequence[Node], wait: bool = False) -> Outcome | Queued | None:
        zone, name = attempt.offer.zone, self.name(nodes[0], attempt)
        if "/nodes/" in attempt.operation and not attempt.offer.queues:
            tpu = self.get(zone, name)
            return None if tpu and tpu.phase is Phase.BOOTING else FORGOTTEN
        operation = None
        if "/operations/" in attempt.operation:
            operation = unless_missing(self._tpu, "operations.get", {"name": attempt.operation})
        if attempt.offer.queues and (resource := self._read(zone, name, "queuedResources")):
            return _progress(resource.get("state", {}))
        if operation and not operation.get("done"):
            return None
        if operation and "error" in operation:
            return Outcome(_failure(operation["error"]))
        return WITHDRAWN if attempt.offer.queues else Outcome() if operation else FORGOTTEN

    def withdraw(self, attempt: Attempt, nodes: Sequence[Node]) -> None:
        path = self._path(attempt.offer.zone, self.name(nodes[0], attempt), "queuedResources")
        unless_missing(self._tpu, "queuedResources.delete", {"name": path})

    def delete(self, machine: MachineRef) -> None:
        zone, name = machine.zone, machine.name
        if _is_queued(name):
            params = {"name": self._path(zone, name, "queuedResources"), "force": True}
            if unless_missing(self._tpu, "queuedResources.delete", params):
                return
        if not machine.fixed_name or self._is_still_there(machine):
            unless_missing(self._tpu, "nodes.delete", {"name": self._path(zone, name)})

    def stop(self, machine: MachineRef) -> None:
        if self._is_still_there(machine):
            self._tpu("nodes.stop", {"name": self._path(machine.zone, machine.name)}, {})

    def _is_still_there(self, machine: MachineRef) -> bool:
        tpu = self.get(machine.zone, machine.name)
        return bool(tpu and tpu.ref.id == machine.id and tpu.phase not in (Phase.STOPPED, Phase.LEAVING))

    def console(self, machine: MachineRef) -> str | None:
        """The TPU API gives no console output."""
        return None


def _progress(state: Json) -> Outcome | Queued | None:
    match state.get("state"):
        case "ACCEPTED" | "WAITING_FOR_RESOURCES":
            return Queued("waiting for capacity.")
        case "FAILED":
            return Outcome(_failure(state.get("failedData", {}).get("error", {})))
        case "ACTIVE" | "SUSPENDING" | "SUSPENDED":
            return Outcome()
    return None
