"""The keys of `cluster.yaml`."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import Field

from shared import names
from shared.config import images, shapes
from shared.config import values as v
from shared.config.nodesets import Nodeset
from shared.config.parts import BootSteps, Caps, Mount, Section
from shared.nodes import Node

VERSION = 1
RESUME_TIMEOUT = 600
_STARTUP_TIMEOUT = 300


class Partition(BootSteps):
    nodesets: Annotated[tuple[str, ...], v.OneOrMore]
    default: bool = False
    exclusive: bool = False
    suspend_time: Annotated[v.Whole, Field(ge=1, le=2**31)] = 300
    resume_timeout: v.Timeout = RESUME_TIMEOUT
    suspend_timeout: v.Timeout = 3600
    slurm_options: dict[v.SlurmKey, v.SlurmValue] = {}


class Network(Section):
    subnetwork: v.Resource = "default"
    egress: Annotated[Literal["none", "nat", "routed"], v.Keyword] = "none"
    node_ranges: v.Ranges = ()
    trusted_ranges: v.Ranges = ()
    firewall: bool = True


class Controller(Section):
    address: v.Host | None = None
    port: v.Port = 6817
    slurm_version: v.SlurmRelease | None = None
    slurm_conf: v.Path | None = None
    key_mount: v.Export | None = None
    state_dir: v.Path = "/var/lib/tidegate"
    slurm_bin: v.Path | None = None


class Alerts(Section):
    emails: Annotated[tuple[v.Mailbox, ...], v.OneOrMore] = ()
    channels: Annotated[tuple[v.Channel, ...], v.OneOrMore] = ()


class Storage(Section):
    bucket: v.Bucket | None = None


class Limits(Caps):
    bulk_operations: Annotated[v.Whole, Field(ge=1, le=500)] = 10


class Pause(Section):
    after_failures: v.Positive = 3
    seconds: v.Positive = 1800


class Cluster(BootSteps):
    version: v.Whole = VERSION
    name: Annotated[v.Name, Field(max_length=20)]
    project: v.Project
    region: v.Region
    network: Network = Network()
    controller: Controller = Controller()
    storage: Storage = Storage()
    alerts: Alerts = Alerts()
    limits: Limits = Limits()
    pause: Pause = Pause()
    # Longer than the 121 s for which Slurm holds back a requeued job, which then finds its nodeset out.
    cool_down: Annotated[v.Whole, Field(ge=1, le=86_400)] = 150
    nodesets: dict[v.Name, Nodeset]
    partitions: dict[v.PartitionName, Partition]

    def nodeset_of(self, node: Node) -> Nodeset | None:
        """None unless the node is configured."""
        nodeset = self.nodesets.get(node.nodeset)
        return nodeset if nodeset and node.number < nodeset.size else None

    def lead(self, node: Node) -> Node:
        """The first host of a configured node's machine."""
        return Node(node.nodeset, node.number - node.number % self.nodesets[node.nodeset].hosts)

    def partitions_of(self, nodeset: str) -> list[Partition]:
        return [partition for partition in self.partitions.values() if nodeset in partition.nodesets]

    def resume_timeout(self, nodeset: str) -> int:
        """The longest among its partitions, without any time in a queue."""
        return max((p.resume_timeout for p in self.partitions_of(nodeset)), default=RESUME_TIMEOUT)

    def queue_seconds(self, partition: Partition) -> int:
        return max((self.nodesets[name].queue_seconds for name in partition.nodesets), default=0)

    @property
    def bucket(self) -> str:
        return self.storage.bucket or names.bucket(self.project, self.name)

    @property
    def config_url(self) -> str:
        """Where a deploy puts this file."""
        return f"gs://{self.bucket}/{names.config_object(self.name)}"

    def subnetwork_of(self, nodeset: Nodeset, name: str | None = None) -> str:
        name, region = name or nodeset.subnetwork or self.network.subnetwork, nodeset.region or self.region
        return name if "/" in name else f"projects/{self.project}/regions/{region}/subnetworks/{name}"

    @property
    def managed(self) -> dict[str, Nodeset]:
        """The nodesets that Tidegate makes machines for."""
        return {name: nodeset for name, nodeset in self.nodesets.items() if nodeset.kind != "external"}

    def reservation_of(self, reservation: str) -> tuple[str, str]:
        """The project that owns it, and its name there."""
        parts = reservation.split("/")
        return (parts[1], parts[3]) if reservation.startswith("projects/") else (self.project, parts[0])

    def template_of(self, template: str) -> str:
        return template if "/" in template else f"projects/{self.project}/global/instanceTemplates/{template}"

    def account_of(self, nodeset: Nodeset) -> str:
        return nodeset.service_account or names.account(self.project, self.name, "node")

    def image_of(self, nodeset: Nodeset) -> str:
        if nodeset.image and re.fullmatch(r"(family/)?[^/]+", nodeset.image):
            return f"projects/{self.project}/global/images/{nodeset.image}"
        return nodeset.image or images.stock(
            self.controller.slurm_version, shapes.is_arm(nodeset.machine_type or "")
        )

    def _boot_steps(self, nodeset: str) -> list[BootSteps]:
        return [self, *self.partitions_of(nodeset), self.nodesets[nodeset]]

    def mounts_of(self, nodeset: str) -> list[Mount]:
        """Outer folders first, so that none hides another."""
        mounts = dict.fromkeys(mount for steps in self._boot_steps(nodeset) for mount in steps.mounts)
        return sorted(mounts, key=lambda mount: len(PurePosixPath(mount.path).parts))

    def startup_scripts_of(self, nodeset: str, first: str = "") -> list[tuple[str, int]]:
        """Each with its time-out, and once, though several of the nodeset's partitions may have it."""
        usual = self.startup_timeout or _STARTUP_TIMEOUT
        scripts = {first: usual} if first else {}
        for steps in self._boot_steps(nodeset):
            for text in steps.startup_scripts:
                scripts.setdefault(text, steps.startup_timeout or usual)
        return list(scripts.items())
