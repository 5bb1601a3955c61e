"""How much of each of Compute Engine's quotas a cluster takes at its largest."""

from collections import Counter
from collections.abc import Mapping

from shared.config.model import Cluster
from shared.config.nodesets import Nodeset
from shared.config.parts import Caps
from shared.config.shapes import Shape

# These series need quota for their GPUs, and none for their vCPUs.
_BUILT_IN_GPUS = {
    "a2-ultragpu": "A100_80GB",
    "a2-": "A100",
    "a3-megagpu": "H100_MEGA",
    "a3-ultragpu": "H200",
    "a3-": "H100",
    "a4-": "B200",
    "a4x-": "GB200",
    "g2-": "L4",
    "g4-": "RTX_PRO_6000",
}
_SHARE_CPUS = ("n1", "e2", "f1", "g1", "custom")
_DEFAULT_TO_STANDARD_DISKS = (*_SHARE_CPUS, "n2", "n2d", "c2", "c2d", "t2d", "t2a")
_DISKS = {"pd-standard": "DISKS_TOTAL_GB", "pd-balanced": "SSD_TOTAL_GB", "pd-ssd": "SSD_TOTAL_GB"}
GLOBAL = ("CPUS_ALL_REGIONS", "GPUS_ALL_REGIONS")


def of_one(variant: Nodeset, shape: Shape, limits: Mapping[str, float]) -> Counter[str]:
    """One VM's share, by metric. `limits` are its region's."""
    series = variant.type_name.partition("-")[0]
    taken = Counter({"INSTANCES": 1, "IN_USE_ADDRESSES": int(variant.public_ip)})
    for disk in (variant.boot_disk, *(each for each in variant.disks if not each.source)):
        if metric := _DISKS.get(disk.type or ("pd-standard" if series in _DEFAULT_TO_STANDARD_DISKS else "")):
            taken[metric] += disk.size_gb
    if variant.reservation:  # it took its vCPUs and GPUs when it was made
        return +taken

    def pool(usual: str, spot: str) -> str:
        """Spot VMs use the usual quota, unless the project was given some for them."""
        return spot if variant.provisioning != "standard" and limits.get(spot) else usual

    model = next((gpu for start, gpu in _BUILT_IN_GPUS.items() if variant.type_name.startswith(start)), "")
    if not model:
        own = pool("CPUS" if series in _SHARE_CPUS else f"{series.upper()}_CPUS", "PREEMPTIBLE_CPUS")
        taken.update({own: shape.cpus, "CPUS_ALL_REGIONS": shape.cpus})
    if variant.gpu:
        model = variant.gpu.type.removeprefix("nvidia-").removeprefix("tesla-").replace("-", "_").upper()
    if model:
        metric, count = f"NVIDIA_{model}_GPUS", variant.gpus(shape)
        taken.update({pool(metric, f"PREEMPTIBLE_{metric}"): count, "GPUS_ALL_REGIONS": count})
    return +taken


def most_nodes(cluster: Cluster, variant: Nodeset, shape: Shape) -> int:
    each = {"nodes": 1, "vcpus": shape.cpus, "gpus": variant.gpus(shape)}
    caps = (pair for limits in (cluster.limits, variant.limits) for pair in limits.given().items())
    return min([variant.size, *(most // each[key] for key, most in caps if each.get(key))])


def capped(limits: Caps, metric: str, total: int) -> int:
    """The cluster's limits hold for its nodesets together."""
    cap = limits.vcpus if "CPUS" in metric else limits.gpus if "GPUS" in metric else None
    cap = limits.nodes if metric in ("INSTANCES", "IN_USE_ADDRESSES") else cap
    return total if cap is None else min(total, cap)
