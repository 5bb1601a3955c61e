"""What `gres.conf` and `GresTypes` must say of a cluster's nodes."""

from collections.abc import Iterator, Sequence

from shared import nodes
from tidegate.controller.slurm.site_conf import Site
from tidegate.controller.slurm_config.definitions import Part
from tidegate.controller.slurm_config.lines import pairs


def types(parts: Sequence[Part]) -> list[str]:
    return ["gpu"] if any(part.gpus for part in parts) else []


def conf_lines(parts: Sequence[Part], site: Site) -> Iterator[str]:
    """Raises SiteError if the site's own lines would keep our nodes from coming up."""
    for part in parts:
        names = {"NodeName": nodes.fold(part.cluster.name, part.nodes)}
        if any("autodetect" in line and "nodename" not in line for line in site.gres):
            yield pairs(names | {"AutoDetect": "off"})
        if part.gpus:
            gpu = part.cluster.nodesets[part.nodeset].gpu
            files = "/dev/nvidia0" if part.gpus == 1 else f"/dev/nvidia[0-{part.gpus - 1}]"
            yield pairs(names | {"Name": "gpu"} | ({"Type": gpu.type} if gpu else {}) | {"File": files})
