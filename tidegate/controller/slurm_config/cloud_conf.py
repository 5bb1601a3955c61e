"""The Slurm config for a cluster's nodes. The same text serves every Slurm from 22.05 to 26.05."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from shared import nodes
from shared.catalog.shapes import Shape
from shared.config.model import Cluster
from shared.hostlist import count as count_hosts
from tidegate.controller.disk import generated
from tidegate.controller.disk.generated import MARK, SiteError
from tidegate.controller.slurm.site_conf import SUBMIT_SCRIPT, Site
from tidegate.controller.slurm_config import definitions, gres, hooks, lines, tpu_submit
from tidegate.controller.slurm_config.definitions import Earlier, Part
from tidegate.controller.slurm_config.lines import hostlist, pairs

INCLUDED_BY = {
    "cloud.conf": "slurm.conf",
    "cloud_gres.conf": "gres.conf",
    "cloud_topology.conf": "topology.conf",
}
_LOADED_SCRIPT = "cloud_job_submit.lua"
FILES = (*INCLUDED_BY, SUBMIT_SCRIPT, _LOADED_SCRIPT)
_EXTERNAL_NODES = 1_000  # unless the nodeset says
_NEVER = ("", "-1", "none", "infinite", "unlimited")


@dataclass(frozen=True)
class Rendered:
    files: dict[str, str]
    notes: list[str]

    def in_folder(self, folder: Path) -> dict[Path, str]:
        """A file that is no longer needed is emptied: the site may include it."""
        emptied = {
            folder / name: f"{MARK}\n"
            for name in FILES
            if (folder / name).exists() and generated.is_ours(folder / name)
        }
        return emptied | {folder / name: text for name, text in self.files.items()}


def render(
    cluster: Cluster,
    shape_of: Mapping[str, Shape],
    site: Site,
    hook_dir: Path,
    replace_hooks: bool = False,
    beside_slurm_conf: bool = True,
    kept: Sequence[Earlier] = (),
) -> Rendered:
    """`shape_of` has each nodeset's shape. Raises SiteError if the site's config cannot be joined as it is."""
    parts = list(definitions.parts(cluster, shape_of, kept))
    # slurmctld does not start without its script, or without the plugin.
    script = tpu_submit.script(cluster, shape_of)
    own_script = bool(script) and beside_slurm_conf and site.has_lua and not site.has_submit_script
    programs, scripts = hooks.following_the_site(cluster, site, hook_dir)
    settings = programs | _settings(cluster, site, parts, own_script)
    _check_site(cluster, site, settings, replace_hooks)
    files = {
        "cloud.conf": [
            *(pairs({key: value}) for key, value in settings.items()),
            "",
            *definitions.conf_lines(cluster, parts, site),
        ],
        "cloud_gres.conf": list(gres.conf_lines(parts, site)),
        "cloud_topology.conf": list(_topology(cluster, site, parts)),
    }
    texts = {name: "\n".join([MARK, *rows, ""]) for name, rows in files.items() if rows} | scripts
    notes = list(_notes(cluster, site))
    if script:
        texts[SUBMIT_SCRIPT if own_script else _LOADED_SCRIPT] = script
    if script and not own_script:
        notes.append(
            "a job can get hosts of two TPU slices until slurmctld has JobSubmitPlugins=lua, with a "
            f'{SUBMIT_SCRIPT} that ends in dofile("{hook_dir / _LOADED_SCRIPT}")'
        )
    return Rendered(texts, notes)


def _settings(cluster: Cluster, site: Site, parts: Sequence[Part], own_script: bool) -> dict[str, str]:
    # By default Slurm resumes only 300 nodes a minute, and suspends 60.
    settings = {key: "0" for key in ("ResumeRate", "SuspendRate") if key.lower() not in site.settings}
    queued = max(map(cluster.queue_seconds, cluster.partitions.values()), default=0)
    if queued and "suspendtimeout" not in site.settings:
        # srun gives up on its nodes after five times this, whatever its partition says. No node takes it.
        settings["SuspendTimeout"] = str(queued)
    static = [hostlist(cluster, name, each.static_nodes) for name, each in cluster.nodesets.items()]
    external = sum(
        n.dynamic_nodes or _EXTERNAL_NODES for n in cluster.nodesets.values() if n.kind == "external"
    )
    if external:
        defined = sum(map(count_hosts, site.hostlists)) + sum(len(part.nodes) for part in parts)
        most = site.settings.get("maxnodecount", "")
        settings["MaxNodeCount"] = str(max(int(most) if most.isdecimal() else 0, defined) + external)
    known_gres = site.settings.get("grestypes", "").split(",")
    additions = {
        "SlurmctldParameters": "enable_configless",
        "PrivateData": "cloud",  # without it, 22.05 hides powered-down nodes; later versions ignore it
        "GresTypes": ",".join(name for name in gres.types(parts) if name not in known_gres),
        "JobSubmitPlugins": "lua" if own_script else "",
        "SuspendExcParts": lines.external_partition(cluster) if external else "",
        # Last, since a site's `nodes:count` covers all that comes before it.
        "SuspendExcNodes": ",".join(filter(None, static)),
    }
    for key, ours in additions.items():
        theirs = site.settings.get(key.lower(), "")
        if ours and ours.lower() not in theirs.lower().split(","):
            settings[key] = f"{theirs},{ours}" if theirs else ours
    return settings


def _check_site(cluster: Cluster, site: Site, settings: Mapping[str, str], replace_hooks: bool) -> None:
    problems = []
    others = {
        key: theirs
        for key in hooks.POWER.values()
        if (theirs := site.settings.get(key.lower(), "")) and theirs != settings[key]
    }
    if others and not replace_hooks:
        problems.append(f"it already has {pairs(others)}; pass --replace-hooks if Tidegate is to take over")
    timers = [each.get("suspendtime", "").lower() for each in (site.settings, *site.partitions)]
    if not others and any(timer not in _NEVER for timer in timers):
        problems.append(
            "it sets SuspendTime, so with our hooks its own nodes would be powered down; remove it"
        )
    for key, ours in settings.items():
        if key.lower() in site.after_cloud_conf and site.settings[key.lower()] != ours:
            problems.append(f"it sets {key} after including cloud.conf; move the Include line to the end")
    for name in cluster.partitions.keys() & {partition["partitionname"] for partition in site.partitions}:
        problems.append(f"it already has a partition named {name}")
    taken = [n for each in site.hostlists for n in nodes.expand(cluster.name, each) if cluster.nodeset_of(n)]
    if taken:
        problems.append(f"it already has the nodes {nodes.fold(cluster.name, taken)}")
    external = any(each.kind == "external" for each in cluster.nodesets.values())
    if external and not site.settings.get("selecttype", "cons_tres").endswith("cons_tres"):
        problems.append("nodes can register themselves only with SelectType=select/cons_tres")
    if problems:
        raise SiteError("\n".join(f"slurm.conf: {problem}" for problem in problems))


def _notes(cluster: Cluster, site: Site) -> Iterator[str]:
    parameters = site.settings.get("slurmctldparameters", "").lower().split(",")
    if "idle_on_node_suspend" in parameters:
        yield "slurm.conf has idle_on_node_suspend, which clears an admin's drain whenever a node powers down"
    if site.settings.get("returntoservice") == "2":
        yield "slurm.conf has ReturnToService=2, with which Slurm can undo `state=down` at once; use `state=drain`"
    size = sum(nodeset.size for nodeset in cluster.nodesets.values())
    version, width = cluster.slurm_release, site.settings.get("treewidth", "50")
    if version and version < "23.11" and width.isdecimal() and int(width) < size:
        yield (
            f"before 23.11, nodes pass Slurm's messages on by name once more than {width} are up; "
            f"set TreeWidth={size}, or make the nodes' names resolve on every node"
        )
    for name, each in cluster.partitions.items():
        if not tpu_submit.sizes(cluster, each) and any(cluster.nodesets[n].hosts > 1 for n in each.nodesets):
            yield f"the partition {name} mixes TPU slices with other nodes, so a job can get part of a slice"
    for name in site.distant_includes:
        yield f"cloud nodes will not get {name}: put it beside slurm.conf, and include it by its name alone"
    theirs = [each["partitionname"] for each in site.partitions if each.get("default", "").lower() == "yes"]
    ours = [name for name, partition in cluster.partitions.items() if partition.default]
    if theirs and ours:
        yield f"{ours[0]} takes over from {theirs[0]} as the default partition"
    for partition in site.partitions:
        if partition.get("nodes", "").upper() == "ALL":
            yield f"the partition {partition['partitionname']} has Nodes=ALL, so its jobs can start cloud nodes"


def _topology(cluster: Cluster, site: Site, parts: Sequence[Part]) -> Iterator[str]:
    """Where a site uses a topology, Slurm puts no job across nodes that are not in it."""
    plugin = site.settings.get("topologyplugin", "").lower().removeprefix("topology/")
    groups = {
        f"tidegate-{cluster.name}-{n}": hosts
        for n, hosts in definitions.hostlists(cluster.name, parts).items()
    }
    if plugin in ("tree", "block"):
        key = "SwitchName" if plugin == "tree" else "BlockName"
        yield from (pairs({key: group, "Nodes": hosts}) for group, hosts in groups.items())
    if plugin == "tree" and groups:
        yield pairs({"SwitchName": f"tidegate-{cluster.name}", "Switches": ",".join(groups)})
