"""Holding the EpilogSlurmctld of a job that is being requeued, until none of its nodes is left to answer.

Before 24.11, Slurm leaves a requeue half done if `state=down` takes away the job's last node. The first run then
vanishes from `sacct`, an exclusive job is held for good, and one with GPUs runs without them. If the job's
EpilogSlurmctld ends later than that, Slurm finishes the requeue then.
"""

import os
from collections.abc import Collection
from pathlib import Path

from shared import logs
from tidegate.controller.disk import generated
from tidegate.controller.slurm.jobs import Jobs
from tidegate.controller.slurm.settings import Settings
from tidegate.controller.slurm_config import hooks, job_scripts


class Epilogs:
    """Each method can raise SlurmError."""

    def __init__(self, state_dir: Path, jobs: Jobs, settings: Settings) -> None:
        self._path = state_dir / job_scripts.REQUEUES
        self._jobs = jobs
        self._settings = settings
        self.held: set[int] = set()
        self._has_taken_over = False

    def hold(self, ids: Collection[int]) -> bool:
        """Returns whether `scontrol requeue` is now safe for them."""
        if max(self._settings.values("SLURM_VERSION"), default="") >= "24.11":
            return True
        if not hooks.is_our_epilog(self._settings.values("EpilogSlurmctld")):
            logs.warning(
                "slurmctld runs without Tidegate's EpilogSlurmctld, so jobs are requeued by way of NODE_FAIL; "
                "run `tidegate controller install` again, and restart slurmctld"
            )
            return False
        self._take_over()
        return self._write(self.held | set(ids))

    def release(self) -> None:
        """Those that have left all of their nodes, or were not requeued after all."""
        self._take_over()
        if self.held and (still := self.held & self._jobs.leaving()) != self.held:
            self._write(still)

    def _take_over(self) -> None:
        if not self._has_taken_over:
            self._has_taken_over = True
            try:
                line = generated.read(self._path).partition("\n")[0]
            except OSError:
                return
            self.held = {int(word) for word in line.split() if word.isdecimal()}

    def _write(self, ids: set[int]) -> bool:
        """Over the old line: the file is never seen empty, and over NFS a reader sees the change at once."""
        try:
            with generated.open_file(self._path, os.O_RDWR | os.O_CREAT) as file:
                os.write(file.fileno(), f"{' '.join(map(str, sorted(ids)))}\n".encode())
        except OSError as error:
            logs.warning("the list of jobs that are being requeued could not be written", error=str(error))
            return False
        self.held = ids
        return True
