"""What a site's own `slurm.conf` says, as far as `cloud.conf` has to fit in with it."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shared.config.model import Cluster
from tidegate.controller.disk.generated import MARK, SiteError

SUBMIT_SCRIPT = "job_submit.lua"
_PLUGIN_FOLDERS = "/usr/lib*/slurm:/usr/lib/*/slurm-wlm:/usr/local/lib*/slurm"
_PAIR = re.compile(r'(\w+)\s*=\s*("[^"]*"|\S*)')
_MAX_BYTES = 16 * 1024 * 1024
_MAX_DEPTH = 10
# The first key of a line whose other keys describe one thing, and are not settings.
_DEFINITIONS = {"nodename", "partitionname", "nodeset", "downnodes", "frontendname", "poweraction"}


@dataclass
class Site:
    """Keys are in lower case, since Slurm ignores case."""

    settings: dict[str, str] = field(default_factory=dict)
    after_cloud_conf: set[str] = field(default_factory=set)  # settings that would override ours
    partitions: list[dict[str, str]] = field(default_factory=list)
    hostlists: list[str] = field(default_factory=list)
    nodeset_features: set[str] = field(default_factory=set)  # a node with one joins that NodeSet
    # What the DEFAULT lines have set by the time that cloud.conf is included.
    node_defaults: dict[str, str] = field(default_factory=dict)
    partition_defaults: dict[str, str] = field(default_factory=dict)
    gres: list[dict[str, str]] = field(default_factory=list)  # the lines of its gres.conf
    includes_cloud_conf: bool = False
    distant_includes: list[str] = field(default_factory=list)
    has_lua: bool = False
    has_submit_script: bool = False  # of its own

    @property
    def slurm_user(self) -> str:
        return self.settings.get("slurmuser", "root")


def read(slurm_conf: Path) -> Site:
    site = Site()
    for line in _lines(slurm_conf, slurm_conf.parent, site, 0):
        pairs = _pairs(line)
        first = pairs[0][0] if pairs else ""
        defaults = {"nodename": site.node_defaults, "partitionname": site.partition_defaults}
        if first in defaults and pairs[0][1].upper() == "DEFAULT" and not site.includes_cloud_conf:
            defaults[first].update(pairs[1:])
        if first == "partitionname":
            site.partitions.append(dict(pairs))
        elif first == "nodeset":
            site.nodeset_features.update(re.findall(r"[-\w.]+", dict(pairs).get("feature", "")))
        elif first == "nodename":
            site.hostlists.append(pairs[0][1])
        elif first not in _DEFINITIONS:
            site.settings.update(pairs)
            site.after_cloud_conf.update(dict(pairs) if site.includes_cloud_conf else ())
    folders = site.settings.get("plugindir", _PLUGIN_FOLDERS).split(":")
    site.has_lua = any(glob.glob(f"{folder}/job_submit_lua.so") for folder in folders)  # noqa: PTH207
    script = slurm_conf.with_name(SUBMIT_SCRIPT)
    site.has_submit_script = script.exists() and not script.read_bytes().startswith(MARK.encode())
    if (gres_conf := slurm_conf.with_name("gres.conf")).exists():
        found = _lines(gres_conf, slurm_conf.parent, Site(settings=site.settings), 0)
        site.gres = [dict(pairs) for pairs in map(_pairs, found) if pairs]
    return site


def _pairs(line: str) -> list[tuple[str, str]]:
    return [(key.lower(), value.strip('"')) for key, value in _PAIR.findall(line)]


def _lines(path: Path, folder: Path, site: Site, depth: int) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        if not depth or path.name not in ("cloud.conf", "cloud_gres.conf") or path.exists():
            raise SiteError(f"{path} cannot be read: {error.strerror}") from None
        text = MARK  # included already, but not yet written
    if len(text) > _MAX_BYTES or depth > _MAX_DEPTH:
        raise SiteError(f"{path} is over 16 MB, or its Include lines go round in a circle")
    if depth and text.startswith(MARK):
        site.includes_cloud_conf = True
        return
    uncommented = re.sub(r"(?<!\\)#.*", "", text)
    for line in re.sub(r"\\[ \t]*\n", "", uncommented).splitlines():
        if include := re.fullmatch(r"\s*include\s+(\S+)\s*", line, re.IGNORECASE):
            site.distant_includes += [include[1]] if "/" in include[1] else []
            name = str(folder / include[1].replace("%c", site.settings.get("clustername", "%c").lower()))
            for each in sorted(glob.glob(name)) if "*" in name else [name]:  # noqa: PTH207
                yield from _lines(Path(each), folder, site, depth + 1)
        else:
            yield line


def usual_slurm_conf(cluster: Cluster) -> Path:
    return Path(cluster.controller.slurm_conf or os.environ.get("SLURM_CONF") or "/etc/slurm/slurm.conf")
