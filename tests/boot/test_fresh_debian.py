"""A node boots in a fresh Debian root and runs a job. `make test-boot` makes the root and the namespaces for this."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from shared.config.parsing import parse
from shared.nodes import Node
from tests.boot.metadata import MetadataServer
from tests.support.lab import PATIENCE, tidegate
from tidegate.local.processes import wait_for

pytestmark = [
    pytest.mark.boot,
    pytest.mark.skipif("FRESH_DEBIAN" not in os.environ, reason="only `make test-boot` runs this"),
]

CONFIG = """name: lab
project: my-project
region: us-central1
network: {node_ranges: 127.0.0.0/8}
controller: {address: 127.0.0.2, port: 7001, slurm_version: VERSION}
mounts: [{source: "127.0.0.2:/srv/share", path: /data}]
nodesets:
  cpu: {machine_type: n2-standard-2, zones: us-central1-a, dynamic_nodes: 2}
partitions:
  cloud: {nodesets: cpu, default: true, startup_scripts: ["echo from the script >/etc/motd"]}
"""
SITE = """ClusterName=site
SlurmctldHost=head(127.0.0.2)
SlurmctldPort=7001
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdSpoolDir=/var/spool/site/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SlurmdParameters=config_overrides
SlurmctldParameters=power_save_interval=1
Include cloud.conf
"""
# The kernel may have no NFS, so this stands in for it. mount(8) looks here after /sbin.
MOUNT_NFS = '#!/bin/sh\nexec mount --bind "/controller${1#127.0.0.2:}" "$2"\n'
ENV = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive", "RES_OPTIONS": "attempts:0"}


class Debian:
    """A machine with its own copy of the root, its own host name, and processes that end with it."""

    def __init__(self, folder, name, request):
        self.root, self._name, self._request = folder / name, name, request
        self.log = folder / f"{name}.log"
        subprocess.run(["cp", "-a", os.environ["FRESH_DEBIAN"], self.root], check=True)
        self.mount(self.root, ".")
        for each in ("dev", "proc", "sys"):
            self.mount(f"/{each}", each)
        self.write("etc/hosts", f"127.0.0.1 localhost\n127.0.0.9 {name}\n")
        self.write("usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")

    def mount(self, source, path):
        (self.root / path).mkdir(exist_ok=True)
        subprocess.run(["mount", "--rbind", source, self.root / path], check=True)
        self._request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", self.root / path], check=True))

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        (self.root / path).chmod(0o755)

    def run(self, script):
        command = ["chroot", self.root, "bash", "-ec", script]
        done = subprocess.run(command, env=ENV, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self, script, env):
        """Slurm takes a node as booted only if its uptime began after the resume, so the uptime starts anew."""
        uptime = int(time.clock_gettime(time.CLOCK_BOOTTIME))
        apart = ["unshare", "--uts", "--pid", "--kill-child", "--time", f"--boottime=-{uptime}", "--mount"]
        first = f'mount -t proc proc /proc; hostname {self._name}; bash -c "$1"'
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [*apart, "chroot", self.root, "bash", "-ec", first, "bash", script],
                env=ENV | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._request.addfinalizer(lambda: (process.kill(), process.wait(), print(self.log.read_text())))
        return process


def test_a_stock_debian_joins_a_real_controller_and_runs_a_job(tmp_path, request):
    head, node = Debian(tmp_path, "head", request), Debian(tmp_path, "vm", request)
    head.run("""
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends slurmctld slurm-client munge
        usermod --uid 401 slurm; usermod --uid 402 munge
        mkdir -p /run/munge /srv/share; echo from the share >/srv/share/file
        chown -R munge: /etc/munge /var/lib/munge /var/log/munge /run/munge; chown -R slurm: /var/lib/slurm
    """)
    head.write("etc/slurm/slurm.conf", SITE)
    version = head.run("slurmctld -V").split()[-1]
    if version >= "24":  # its slurmd would need systemd for cgroups
        head.write("etc/slurm/cgroup.conf", "CgroupPlugin=disabled\n")
    (config := tmp_path / "cluster.yaml").write_text(CONFIG.replace("VERSION", version))
    rendered = tidegate("render", "--config", config, "--slurm-conf", head.root / "etc/slurm/slurm.conf", "--out", head.root / "etc/slurm")  # fmt: skip
    assert rendered.returncode == 0, rendered.stderr
    # This test gives Slurm the address itself, so the hooks need do nothing.
    for hook in (head.root / "etc/slurm").glob("tidegate-*"):
        head.write(Path(*hook.parts[1:]), "#!/bin/sh\n")
    head.start("runuser -u munge -- munged; exec slurmctld -D", {})
    assert wait_for(lambda: "Running as primary" in head.log.read_text(), PATIENCE)
    script = "echo $SLURMD_NODENAME $(id -u slurm) $(id -u munge); srun cat /data/file /etc/motd"
    job = head.run(f"sbatch --parsable -w lab-cpu-1 -D / -o /tmp/out --wrap '{script}'")
    assert wait_for(lambda: "powering_up" in head.run("sinfo -hN -n lab-cpu-1 -O StateComplete:"), PATIENCE)
    resumed = time.time()

    node.mount(head.root, "controller")
    for real in ("/sbin/mount.nfs", "/usr/sbin/mount.nfs"):
        node.run(f"dpkg-divert --no-rename --divert {real}.unused {real}")
    node.run("! command -v slurmd")
    node.write("sbin/fs.d/mount.nfs", MOUNT_NFS)
    server = MetadataServer.of_node(parse(config.read_bytes(), "test"), Node("cpu", 1), "127.0.0.7")
    request.addfinalizer(server.close)
    wait_for(lambda: time.time() > resumed + 4, PATIENCE)  # Slurm works out the boot's time in whole seconds
    boot = node.start(server.startup_script, server.env)
    wait_for(lambda: "waiting until Slurm shows" in node.log.read_text() or boot.poll() is not None, 600)
    assert node.log.read_text().endswith("tidegate: waiting until Slurm shows 127.0.0.7 for lab-cpu-1\n")

    head.run("scontrol update NodeName=lab-cpu-1 NodeAddr=127.0.0.7")
    assert wait_for(lambda: head.run(f"squeue -h -t all -j {job} -O State:") == "COMPLETED", PATIENCE)
    assert (node.root / "tmp/out").read_text() == "lab-cpu-1 401 402\nfrom the share\nfrom the script\n"
    assert "State=CLOUD" in node.run("cat /var/spool/site/slurmd/conf-cache/cloud.conf")
