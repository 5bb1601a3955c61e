"""Removing a cluster: first its power to launch, then its machines, then its stack."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shared import names
from shared.config.model import Cluster
from shared.names import CLUSTER_LABEL, GENERATION_LABEL
from tidegate.deploy import servers
from tidegate.deploy.build import Build
from tidegate.deploy.gcloud import DeployError, Gcloud

_ROUNDS = 70  # about half an hour
_REFUSED_ROUNDS = 4
_NAMES_PER_COMMAND = 500
_DELETE = {
    "group": ("compute", "instance-groups", "managed", "delete"),
    "queued TPU": ("compute", "tpus", "queued-resources", "delete", "--force", "--async"),
    # A disk that a user attached can be marked to go with its VM.
    "VM": ("compute", "instances", "delete", "--keep-disks=data"),
    "TPU": ("compute", "tpus", "tpu-vm", "delete", "--async"),
    "disk": ("compute", "disks", "delete"),
    "placement": ("compute", "resource-policies", "delete"),
    "template": ("compute", "instance-templates", "delete"),
}
_ONE_AT_A_TIME = ("TPU", "queued TPU", "placement")


@dataclass(frozen=True)
class Leftover:
    kind: str  # a key of _DELETE, or "operation"
    zone: str  # a placement policy's is a region, and a template has none
    name: str
    changing: bool = False  # it is on its way in or out, so it is waited for


class Teardown:
    def __init__(self, cluster: Cluster, gcloud: Gcloud, delete_data_disks: bool) -> None:
        self._cluster = cluster
        self._gcloud = gcloud
        self._delete_data_disks = delete_data_disks
        self._functions = names.account(cluster.project, cluster.name, "fn")
        self._apis = {each["config"]["name"] for each in gcloud("services", "list", "--enabled") or ()}
        self._tpu_zones = {
            zone for each in cluster.nodesets.values() if each.kind == "tpu" for zone in each.all_zones
        }
        self.kept_disks: list[str] = []

    def run(self, config: bytes) -> None:
        gcloud, build = self._gcloud, Build(self._cluster, self._gcloud)
        if build.has_account(self._functions) or gcloud.dry_run:
            # Google then rejects its tokens, so this also stops the functions that are running.
            gcloud("iam", "service-accounts", "disable", self._functions)
        self._sweep()
        if build.has_state() or gcloud.dry_run:
            build.bootstrap()
            build.run("purge" if self._delete_data_disks else "destroy", config)
            self._sweep()  # for a create that was let in just as the account was disabled
        # With Terraform's state, a later deploy takes the data up again.
        build.remove(keep_state=servers.holds_data(self._cluster) and not self._delete_data_disks)

    def _list(self, api: str, *words: str) -> list[dict[str, Any]]:
        on = f"{api}.googleapis.com" in self._apis or self._gcloud.dry_run
        return (self._gcloud(*words) or []) if on else []

    def _labelled(self, api: str, *words: str) -> list[dict[str, Any]]:
        name = self._cluster.name
        # gcloud's `=` also matches some longer values.
        found = self._list(api, *words, f"--filter=labels.{CLUSTER_LABEL}={name}")
        return [each for each in found if each.get("labels", {}).get(CLUSTER_LABEL) == name]

    def _marked(self, *words: str) -> list[dict[str, Any]]:
        mark = names.mark(self._cluster.name)
        found = self._list("compute", "compute", *words, "list", f'--filter=description="{mark}"')
        return [each for each in found if each.get("description") == mark]

    def _queued_tpus(self) -> Iterator[Leftover]:
        for zone in sorted(self._tpu_zones):
            for each in self._list("tpu", "compute", "tpus", "queued-resources", "list", f"--zone={zone}"):
                nodes = [spec.get("node", {}) for spec in each.get("tpu", {}).get("nodeSpec", ())]
                if any(node.get("labels", {}).get(CLUSTER_LABEL) == self._cluster.name for node in nodes):
                    changing = each["state"].get("state") in ("CREATING", "PROVISIONING", "DELETING")
                    yield Leftover("queued TPU", zone, each["name"].rpartition("/")[2], changing)

    def leftovers(self) -> Iterator[Leftover]:
        """What can make machines comes first, so that those are in the lists that are read after it."""
        running = f"--filter=user={self._functions} AND status!=DONE"
        for operation in self._list("compute", "compute", "operations", "list", running):
            yield Leftover("operation", _zone(operation), operation["name"], changing=True)
        for group in self._marked("instance-groups", "managed"):
            yield Leftover("group", _zone(group), group["name"])
        yield from self._queued_tpus()
        for vm in self._labelled("compute", "compute", "instances", "list"):
            yield Leftover("VM", _zone(vm), vm["name"])
        for tpu in self._labelled("tpu", "compute", "tpus", "tpu-vm", "list", "--zone=-"):
            *_, zone, _, name = tpu["name"].split("/")
            self._tpu_zones.add(zone)
            yield Leftover("TPU", zone, name, tpu.get("state") in ("CREATING", "DELETING"))
        self.kept_disks = []
        for disk in self._labelled("compute", "compute", "disks", "list"):
            wanted_gone = GENERATION_LABEL in disk["labels"] or self._delete_data_disks
            if wanted_gone and "zone" in disk and not disk.get("users"):
                yield Leftover("disk", _zone(disk), disk["name"])
            else:
                self.kept_disks.append(disk["name"])
        for policy in self._marked("resource-policies"):
            yield Leftover("placement", policy["region"].rpartition("/")[2], policy["name"])
        for template in self._marked("instance-templates"):
            yield Leftover("template", "", template["name"])

    def _sweep(self) -> None:
        refused_rounds, refusal = 0, ""
        for rounds in range(1, _ROUNDS):
            left = list(self.leftovers())
            if self._gcloud.dry_run:
                for kind, words in _DELETE.items():
                    self._gcloud(*words, "EACH_ONE_FOUND", *_place(kind, "WHERE_IT_IS"))
            if not left:
                return
            groups, refusal = defaultdict(list), ""
            for each in left:
                if not each.changing:
                    groups[each.kind, each.zone].append(each.name)
            progress = any(each.changing for each in left)
            for (kind, zone), group in groups.items():
                size = 1 if kind in _ONE_AT_A_TIME else _NAMES_PER_COMMAND
                for start in range(0, len(group), size):
                    try:
                        self._gcloud(*_DELETE[kind], *group[start : start + size], *_place(kind, zone))
                        progress = True
                    except DeployError as error:
                        refusal = refusal or str(error)  # later ones follow from the first
            refused_rounds = 0 if progress else refused_rounds + 1
            if refused_rounds == _REFUSED_ROUNDS:
                break
            self._gcloud.pause(rounds)
        named = ", ".join(f"{each.kind} {each.name} in {each.zone or 'the project'}" for each in left[:20])
        raise DeployError(
            f"These are still there: {named}.\n{refusal}\n"
            "Launches stay stopped. Run `tidegate destroy` again to go on, or `tidegate deploy` to go back."
        )


def _place(kind: str, where: str) -> list[str]:
    return [] if kind == "template" else [f"--{'region' if kind == 'placement' else 'zone'}={where}"]


def _zone(resource: dict[str, Any]) -> str:
    return str(resource.get("zone", "")).rpartition("/")[2]
