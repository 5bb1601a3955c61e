"""The lines that define a cluster's nodes and partitions in Slurm's files."""

import re
from collections.abc import Iterator, Mapping

from shared import nodes
from shared.config.model import Cluster, Partition
from shared.config.nodesets import Nodeset
from shared.config.shapes import Shape
from shared.nodes import Node
from tidegate.controller import slices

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


def node_lines(cluster: Cluster, name: str, shape: Shape) -> Iterator[str]:
    """One for the nodeset, or one for each of its slices."""
    nodeset = cluster.nodesets[name]
    ours, options = _resources(nodeset, shape)
    if nodeset.hosts == 1:
        yield _with_options({"NodeName": hostlist(cluster, name)} | ours, options)
        return
    for (owner, first), feature in slices.features(cluster).items():
        if owner == name:
            names = hostlist(cluster, name, nodeset.hosts, first)
            yield _with_options(
                {"NodeName": names} | ours, _for_slice(options, feature, first, nodeset.hosts)
            )


def _for_slice(options: Mapping[str, str], feature: str, first: int, hosts: int) -> dict[str, str]:
    result, features = {}, [feature]
    for key, value in options.items():
        if key.lower() in ("feature", "features"):
            features.append(value)
        elif key.lower() == "port" and (ports := re.fullmatch(r"\[(\d+)-\d+\]", value)):  # one for each node
            result[key] = f"[{int(ports[1]) + first}-{int(ports[1]) + first + hosts - 1}]"
        else:
            result[key] = value
    return result | {"Features": ",".join(features)}


def _resources(nodeset: Nodeset, shape: Shape) -> tuple[dict[str, object], dict[str, str]]:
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
    external = {name: each for name, each in cluster.nodesets.items() if each.kind == "external"}
    for name, nodeset in external.items():
        yield pairs({"NodeSet": _members(cluster, name), "Feature": nodeset.feature or name})
    if external:
        members = ",".join(_members(cluster, name) for name in external)
        closed = {"Default": "NO", "Hidden": "YES", "State": "INACTIVE", "SuspendTime": "INFINITE"}
        yield pairs({"PartitionName": external_partition(cluster), "Nodes": members} | closed)


def partition_line(cluster: Cluster, name: str, partition: Partition) -> str:
    members = [_members(cluster, nodeset) for nodeset in dict.fromkeys(partition.nodesets)]
    ours: dict[str, object] = {
        "PartitionName": name,
        "Nodes": ",".join(filter(None, members)),
        "Default": "YES" if partition.default else "NO",
        # Set here and not for the whole cluster, so that the site's own nodes never power down.
        "SuspendTime": partition.suspend_time,
        "SuspendTimeout": partition.suspend_timeout,
        "ResumeTimeout": min(partition.resume_timeout + cluster.queue_seconds(partition), _LONGEST_TIMEOUT),
    }
    if sizes := slices.sizes(cluster, partition):
        ours["MinNodes"] = sizes[0]
    if partition.exclusive:
        ours["OverSubscribe"] = "EXCLUSIVE"
    return _with_options(ours, partition.slurm_options)


def gres_line(cluster: Cluster, name: str, count: int) -> str:
    gpu = cluster.nodesets[name].gpu
    files = "/dev/nvidia0" if count == 1 else f"/dev/nvidia[0-{count - 1}]"
    return pairs(
        {"NodeName": hostlist(cluster, name), "Name": "gpu"}
        | ({"Type": gpu.type} if gpu else {})
        | {"File": files}
    )
