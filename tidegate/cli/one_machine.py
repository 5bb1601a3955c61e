"""What a cluster needs in order to run on one machine: ports, short timers, and the things that it names."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import yaml

from shared.config.document import Document
from shared.config.model import Cluster
from tidegate.local.catalog import Catalog, Reservation
from tidegate.local.iam import Need

_TIMER = 2


def for_slurm(cluster: Cluster, port: int) -> Cluster:
    """Every slurmd listens on all addresses, so each needs its own port. Idle nodes go quickly unless told."""
    nodesets = {}
    for name, nodeset in cluster.nodesets.items():
        options = nodeset.slurm_options | {"Port": f"[{port}-{port + nodeset.size - 1}]"}
        nodesets[name] = nodeset.model_copy(update={"slurm_options": options})
        port += nodeset.size
    partitions = {
        name: each
        if "suspend_time" in each.model_fields_set
        else each.model_copy(update={"suspend_time": _TIMER})
        for name, each in cluster.partitions.items()
    }
    return cluster.model_copy(update={"nodesets": nodesets, "partitions": partitions})


@dataclass(frozen=True)
class QuickConfig:
    """The file as the functions get it: with a short cool-down, unless it gives one."""

    path: Path

    def read_bytes(self) -> bytes:
        return _quickened(self.path.read_bytes())


@lru_cache(maxsize=1)
def _quickened(content: bytes) -> bytes:
    document = Document(content)
    if document.faults or not isinstance(document.data, dict) or "cool_down" in document.data:
        return content
    return yaml.safe_dump(document.data | {"cool_down": _TIMER}, sort_keys=False, encoding="utf-8")


def furnish(catalog: Catalog, cluster: Cluster) -> set[Need]:
    """Makes the reservations and templates that the file names. Returns what their owners would grant."""
    grants = set()
    for nodeset in cluster.nodesets.values():
        for offer in nodeset.offers:
            if offer.reservation:
                project, name = cluster.reservation_of(offer.reservation)
                catalog.reserve(Reservation(project=project, zone=offer.zone, name=name))
                grants.add(("compute.reservations.get", f"projects/{project}"))
        if nodeset.instance_template:
            path = cluster.template_of(nodeset.instance_template)
            catalog.add_template(path, {"properties": {}})
            grants.add(("compute.instanceTemplates.get", "/".join(path.split("/")[:2])))
    return grants
