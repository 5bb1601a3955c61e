"""How soon a batch job starts once its nodes have joined, on real Slurm with its own timers."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.rig import Rig, local, until
from tidegate.local.slurm import search_path

_JOINED = " now responding"
_CONFIG = """name: lab
project: my-project
region: us-central1
nodesets:
  cpu: {{machine_type: c2-standard-4, zones: [us-central1-a], dynamic_nodes: {size}}}
partitions:
  batch: {{nodesets: [cpu], default: true, exclusive: true}}
"""


@contextlib.contextmanager
def site(size: int, sync_seconds: float) -> Iterator[Rig]:
    """With a PrologSlurmctld of its own. A change of size has Slurm's files written and loaded again."""
    with local(_CONFIG.format(size=size - 1), sync_seconds, "--slurm=real", "--real-timers") as rig:
        conf, prolog = Path(rig.ready["env"]["SLURM_CONF"]), rig.folder / "prolog"
        prolog.write_text(f"#!/bin/sh\n: >'{rig.folder}/prolog-'$SLURM_JOB_ID\n")
        prolog.chmod(0o755)
        conf.write_text(f"PrologSlurmctld={prolog}\n{conf.read_text()}")
        loaded = (marker := conf.with_name(".tidegate-loaded.json")).read_text()
        (rig.folder / "cluster.yaml").write_text(_CONFIG.format(size=size))
        until(lambda: marker.read_text() != loaded)
        yield rig


def after_joining(rig: Rig) -> Iterator[Figure]:
    command = ["sbatch", "--parsable", "--nodes=2", "--wrap", ': >"started-$SLURM_JOB_ID"']
    env = {"PATH": search_path(), **rig.ready["env"]}
    log = rig.folder / "logs/slurmctld.log"  # its lines bear no time
    before = log.read_text().count(_JOINED)
    job = subprocess.check_output(command, env=env, cwd=rig.folder, text=True).strip()
    until(lambda: log.read_text().count(_JOINED) >= before + 2, every=0.01)
    joined = time.time()
    until((started := rig.folder / f"started-{job}").exists)
    if not (rig.folder / f"prolog-{job}").exists():
        raise AssertionError("the site's own prolog did not run")
    yield Figure("Last slurmd joined to batch job started", started.stat().st_mtime - joined, target=3)
