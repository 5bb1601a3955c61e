"""The lines that define a cluster's nodes and partitions in Slurm's files."""

from collections.abc import Collection, Iterator, Mapping

from shared import nodes
from shared.catalog.shapes import Shape
from shared.config.model import Cluster, Partition
from shared.config.nodesets import Nodeset
from shared.nodes import Node
from tidegate.controller.slurm_config import features, tpu_submit

_LONGEST_TIMEOUT = 65_533


def hostlist(cluster: Cluster, name: str, count: int | None = None, first: int = 0) -> str:
    size = cluster.nodesets[name].size if count is None else count
    return nodes.fold(cluster.name, (Node(name, first + number) for number in range(size)))


def pairs(values: Mapping[str, object]) -> str:
    texts = {key: str(value).replace("#", r"\#") for key, value in values.items()}
    return " ".join(
        f'{key}="{text}"' if " " in text or not text else f"{key}={text}" for key, text in texts.items()
    )


def _with_options(ours: Mapping[str, object], options: Mapping[str, str]) -> str:
    given = {key.lower() for key in options}
    return pairs({key: value for key, value in ours.items() if key.lower() not in given} | dict(options))


def node_lines(
    cluster: Cluster, shape: Shape, some: Collection[Node], barred: Collection[str]
) -> Iterator[str]:
    """For nodes of one nodeset: one line, or one for each slice. We add no feature that is `barred`."""
    name = next(iter(some)).nodeset
    nodeset = cluster.nodesets[name]
    ours, options = resources(nodeset, shape)
    options = {key: value for key, value in options.items() if key.lower() not in features.KEYS}
    common = [*features.given(nodeset), *(f for f in features.derived(cluster, name) if f not in barred)]

    def line(names: str, *own: str) -> str:
        listed = ",".join(dict.fromkeys([*own, *common]))
        return _with_options({"NodeName": names} | ours, options | ({"Features": listed} if listed else {}))

    if nodeset.hosts == 1:
        yield line(nodes.fold(cluster.name, some))
        return
    for lead, feature in tpu_submit.features(cluster).items():
        if lead in some:
            yield line(hostlist(cluster, name, nodeset.hosts, lead.number), feature)


def resources(nodeset: Nodeset, shape: Shape) -> tuple[dict[str, object], dict[str, str]]:
    (cores, threads), gpus = nodeset.cores_and_threads(shape), nodeset.gpus(shape)
    ours: dict[str, object] = {"State": "CLOUD"}
    layout = {"cpus", "procs", "boards", "sockets", "socketsperboard", "corespersocket", "threadspercore"}
    given = {key.lower() for key in nodeset.slurm_options} & layout
    if not given:
        # In full, so that nothing comes from a site's NodeName=DEFAULT line.
        ours |= {"CPUs": cores * threads, "Sockets": 1, "CoresPerSocket": cores, "ThreadsPerCore": threads}
    elif "procs" not in given:
        ours["CPUs"] = cores * threads
    ours["RealMemory"] = shape.usable_mb
    if gpus:
        ours["Gres"] = f"gpu:{nodeset.gpu.type}:{gpus}" if nodeset.gpu else f"gpu:{gpus}"
    options = dict(nodeset.slurm_options)
    for key, value in options.items():
        if (
            key.lower() == "gres"
            and gpus
            and "gpu" not in [each.partition(":")[0] for each in value.split(",")]
        ):
            options[key] = f"{ours['Gres']},{value}"
    return ours, options


def _members(cluster: Cluster, name: str) -> str:
    return f"{cluster.name}-{name}" if cluster.nodesets[name].kind == "external" else hostlist(cluster, name)


def external_partition(cluster: Cluster) -> str:
    return f"tidegate-{cluster.name}-external"


def external_lines(cluster: Cluster) -> Iterator[str]:
    """Slurm would power such nodes down with the rest of a partition, unless another one exempts them."""
    external = features.external(cluster)
    for name, feature in external.items():
        yield pairs({"NodeSet": _members(cluster, name), "Feature": feature})
    if external:
        members = ",".join(_members(cluster, name) for name in external)
        closed = {"Default": "NO", "Hidden": "YES", "State": "INACTIVE", "SuspendTime": "INFINITE"}
        yield pairs({"PartitionName": external_partition(cluster), "Nodes": members} | closed)


def resume_timeout(cluster: Cluster, partition: Partition) -> int:
    return min(partition.resume_timeout + cluster.queue_seconds(partition), _LONGEST_TIMEOUT)


def partition_line(
    cluster: Cluster, name: str, partition: Partition, instead: Mapping[str, str] | None = None
) -> str:
    """`instead` has the hostlist of each nodeset whose members are not those of the config."""
    usual = {nodeset: _members(cluster, nodeset) for nodeset in partition.nodesets}
    members = (usual | dict(instead or {})).values()
    ours: dict[str, object] = {
        "PartitionName": name,
        "Nodes": ",".join(filter(None, members)),
        "Default": "YES" if partition.default else "NO",
        # Set here and not for the whole cluster, so that the site's own nodes never power down.
        "SuspendTime": partition.suspend_time,
        "SuspendTimeout": partition.suspend_timeout,
        "ResumeTimeout": resume_timeout(cluster, partition),
    }
    if sizes := tpu_submit.sizes(cluster, partition):
        ours["MinNodes"] = sizes[0]
    if partition.exclusive:
        ours["OverSubscribe"] = "EXCLUSIVE"
    return _with_options(ours, partition.slurm_options)
