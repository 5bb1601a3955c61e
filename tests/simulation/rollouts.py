"""A config in a bucket that can change: the functions and the agent follow it, and Slurm follows the agent."""

from functions.model.errors import Cause, CloudError
from functions.store.documents import note
from shared.config.faults import ConfigError
from shared.config.source import ConfigSource
from tests.simulation.configs import cluster_of
from tests.simulation.slurm import SlurmModel
from tidegate.controller.disk.last_config import LastConfig
from tidegate.controller.rollout import loaded_report, target
from tidegate.controller.rollout.loaded_report import LoadedReport
from tidegate.controller.rollout.target import RolloutTarget
from tidegate.sandbox import defaults

_RELOADER_SECONDS = 20
_KEPT = "cluster/config"


class Rollouts:
    def __init__(self, world, text):
        self._world = world
        self._url = world.cluster.config_url
        self.stored = self.working = text  # what the bucket has, or None; and the last that was valid
        self._loaded = RolloutTarget(config=text.encode())  # by Slurm
        target.write(world.state_dir, self._loaded)
        self.start_functions_cold()
        self._reload()
        world.time.every(_RELOADER_SECONDS, self._reload)

    def apply(self, text):
        self._world.cluster = cluster_of(text)
        defaults.furnish(self._world.compute.catalog, self._world.cluster)
        self.stored = self.working = text

    @property
    def done(self):
        return self._loaded.config == self.working.encode() and not self._loaded.kept

    def _download(self, url, most):
        if self.stored is None:
            raise OSError("No such object")
        return self.stored.encode()

    def for_an_agent(self):
        return ConfigSource(self._url, self._download, LastConfig(self._world.state_dir))

    def start_functions_cold(self):
        self._functions = ConfigSource(self._url, self._download, _InFirestore(self._world.documents))

    def for_a_function(self):
        try:
            return self._functions.current()
        except ConfigError as error:  # either one has the message delivered again
            raise CloudError(Cause.INVALID, str(error)) from None

    def _reload(self):
        """A model of the reloader, whose own code needs Slurm's files."""
        world, wanted = self._world, target.read(self._world.state_dir)
        if wanted.digest != self._loaded.digest:
            self._define(wanted)
        report = LoadedReport(layout=self._loaded.digest, at=world.controller_time())
        loaded_report.write(loaded_report.report(world.state_dir), report)

    def _define(self, wanted):
        slurm = self._world.slurm
        defined = SlurmModel(cluster_of(wanted.config.decode()), None, None, None).nodes
        kept = {node.name("lab") for node in wanted.kept_nodes}
        going = [node for name, node in slurm.nodes.items() if name not in defined and name not in kept]
        self._world.promises.check_undefined(going)
        for node in going:
            del slurm.nodes[node.name]
        for name, node in defined.items():
            slurm.nodes.setdefault(name, node)
        for job in slurm.jobs if going else ():
            job.candidates = [node for node in job.candidates if node.name in slurm.nodes]
        self._loaded = wanted


class _InFirestore:
    def __init__(self, documents):
        self._documents = documents

    def recall(self):
        kept = self._documents.read([_KEPT]).get(_KEPT)
        return kept and kept.fields["content"]

    def keep(self, cluster, content):
        self._documents.commit([note(_KEPT, {"content": content})])
