"""The real loader and boot script under another root, with a stand-in for each command that changes a machine."""

import os
import shutil
import subprocess

import pytest

from shared.config.parsing import parse
from shared.nodes import Node
from tests.boot.metadata import MetadataServer
from tests.support.tools import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")

CONFIG = """name: lab
project: my-project
region: us-central1
controller: {address: ctl.example, port: 7001, slurm_version: "24.11"}
nodesets:
  cpu: {machine_type: c2-standard-4, zones: us-central1-a, dynamic_nodes: 9}
  gpu: {machine_type: a2-highgpu-1g, zones: us-central1-a, dynamic_nodes: 9}
  v6e: {kind: tpu, accelerator_type: v6e-16, runtime_version: r, zones: us-central1-b, dynamic_nodes: 12}
  box: {kind: tpu, accelerator_type: v6e-4, runtime_version: r, zones: us-central1-b, dynamic_nodes: 1, container_image: "us-docker.pkg.dev/p/r/slurm:1"}
partitions:
  others: {nodesets: [gpu, v6e, box]}
  batch:
    nodesets: [cpu]
"""
REAL = "awk bash cat chmod cp curl cut grep head install mkdir mv rm sed sort stat tail timeout uname"
SLURM = ("slurmd", "scontrol", "sinfo", "munged", "mount.nfs")
STAND_INS = {
    **dict.fromkeys(("chown", "munged", "mount.nfs", "runuser", "sleep", "systemctl", "systemd-run", "umount"), ""),
    **dict.fromkeys(("groupadd", "useradd", "usermod", "ubuntu-drivers", "nvidia-smi", "mount.gcsfuse", "mount.lustre"), ""),
    "slurmd": "echo slurm-wlm 23.11.4",
    "sinfo": "echo 10.128.0.7",
    "scontrol": """cat <<'END'
SlurmUser               = slurm(401)
SlurmctldHost[0]        = head
SlurmdLogFile           = /var/log/site/%n/slurmd.log
SlurmdPidFile           = /run/slurmd.pid
SlurmdSpoolDir          = /var/spool/site/d
Slurmctld(primary) at head is DOWN
END
exit 1""",
    "getent": """case "$*" in
"passwd slurm" | "passwd munge") echo "$2:x:999" ;;
"ahostsv4 ctl.example") echo 10.0.0.2 STREAM ctl.example ;;
*) exit 2 ;;
esac""",
    "mount": 'case "${!#}" in */key) echo secret >"${!#}/munge.key" ;; esac',
    "mountpoint": "exit 1",
    "apt-get": '[ "$1" = update ] || install "$TIDEGATE_ROOT"/../packaged/* "$TIDEGATE_ROOT/../bin"',
    "dpkg-query": "echo install ok installed libnvidia-compute-570-server",
    "docker": '[ "$1" != login ] || cat >"$TIDEGATE_ROOT/password"',
}  # fmt: skip


class Machine:
    def __init__(self, folder):
        self.root, self._bin, self._log = folder / "root", folder / "bin", folder / "commands"
        self._packaged = folder / "packaged"
        for each in ("run/systemd/system", "etc/apt/sources.list.d", "../bin", "../packaged"):
            (self.root / each).mkdir(parents=True)
        (self.root / "etc/os-release").write_text("ID=debian\nVERSION_CODENAME=trixie\n")
        for name in REAL.split():
            (self._bin / name).symlink_to(shutil.which(name))
        for name, text in STAND_INS.items():
            self.give(name, text)

    def give(self, name, text):
        record = f'(IFS="|"; echo "{name}|$*") >>"{self._log}"'
        (self._bin / name).write_text(f"#!/bin/bash\n{record}\n{text}\n")
        (self._bin / name).chmod(0o755)

    def lacks(self, *names):
        """Until any package is installed."""
        for name in names:
            (self._bin / name).rename(self._packaged / name)

    def boot(self, nodeset="cpu", number=3, more="", values=(), prepare=lambda server: None, **env):
        """Returns the step that failed, or None. PATH holds nothing that could change the real machine."""
        server = MetadataServer.of_node(
            parse((CONFIG + more).encode(), "test"), Node(nodeset, number), "10.128.0.7"
        )
        server.values |= dict(values)
        prepare(server)
        self._log.write_text("")
        env |= {"PATH": str(self._bin), "TIDEGATE_ROOT": str(self.root), **server.env}
        try:
            done = subprocess.run(
                ["bash", "-c", server.startup_script],
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=120,
            )
        finally:
            server.close()
        self.console = done.stdout
        self.commands = [line.split("|") for line in self._log.read_text().splitlines()]
        failure = self.console.partition("tidegate: FAILED: ")[2].strip() or None
        assert bool(failure) == bool(done.returncode), self.console
        return failure

    def run(self, program, *arguments, check=True, **env):
        """Runs what the boot left under the root."""
        self._log.write_text("")
        env["PATH"] = str(self._bin)
        done = subprocess.run(
            [self.root / program, *arguments], env=env, capture_output=True, text=True, check=check
        )
        self.commands = [line.split("|") for line in self._log.read_text().splitlines()]
        return done

    def ran(self, name):
        return [" ".join(words[1:]) for words in self.commands if words[0] == name]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_an_image_that_has_slurm_installs_nothing_and_joins_under_the_node_name(machine):
    assert machine.boot() is None
    assert not machine.ran("apt-get") and not machine.ran("nvidia-smi")
    assert machine.ran("mount")[0].startswith(
        "-t nfs -o ro,resvport,nolock,soft,retry=0 ctl.example:/etc/munge "
    )
    key = machine.root / "etc/munge/munge.key"
    assert (key.read_text(), key.stat().st_mode & 0o777) == ("secret\n", 0o400)
    assert machine.ran("umount")
    assert machine.ran("usermod") == [f"--uid {os.getuid()} munge", "--uid 401 slurm"]
    assert (machine.root / "var/log/site/lab-cpu-3").is_dir() and (machine.root / "var/spool/site").is_dir()
    assert (machine.root / "etc/hosts").read_text() == "10.0.0.2 head\n"
    assert machine.ran("systemd-run")[0].endswith("/slurmd -D -N lab-cpu-3 --conf-server ctl.example:7001")


def test_a_stock_image_gets_slurm(machine):
    machine.lacks(*SLURM)
    assert machine.boot() is None
    assert machine.ran("apt-get")[-1].endswith(" slurmd slurm-client munge nfs-common")
    assert "disable --now slurmd" in machine.ran("systemctl")


@pytest.mark.parametrize(
    ("system", "packages"),
    [("debian", "nvidia-kernel-dkms nvidia-smi libcuda1"), ("ubuntu", "nvidia-utils-570-server")],
)
def test_gpu_drivers_are_installed_only_where_they_are_missing(machine, system, packages):
    (machine.root / "etc/os-release").write_text(f"ID={system}\n")
    sources = machine.root / "etc/apt/sources.list.d/debian.sources"
    sources.write_text("Components: main\n")
    machine.lacks("nvidia-smi")
    assert machine.boot("gpu") is None
    assert machine.ran("apt-get")[-1].endswith(packages)
    assert ("non-free" in sources.read_text()) == (system == "debian")
    assert machine.boot("gpu") is None
    assert (machine.ran("apt-get"), machine.ran("nvidia-smi")) == ([], ["--list-gpus"])


def test_storage_is_mounted_and_then_scripts_run_from_the_cluster_to_the_partition(machine):
    more = """    mounts: [{type: gcsfuse, source: "gs://data/", path: /home/data, options: [ro]}]
    startup_scripts: ['echo "second $((1 + 1)) $(echo é)"']
mounts:
  - {source: "files:/home", path: /home}
  - {type: lustre, source: "10.0.0.9@tcp:/scratch", path: /scratch, options: flock}
startup_scripts: |
  #!/bin/sh
  echo 'first "$HOME" `id`'
"""
    assert machine.boot(more=more) is None
    assert [each.replace(str(machine.root), "") for each in machine.ran("mount")[1:]] == [
        "-t nfs -o defaults files:/home /home",
        "-t lustre -o flock 10.0.0.9@tcp:/scratch /scratch",
        "-t gcsfuse -o allow_other,implicit_dirs,file_mode=666,dir_mode=777,ro data /home/data",
    ]
    order = ["mounting data", 'first "$HOME" `id`', "second 2 é", "starting slurmd"]
    assert sorted(order, key=machine.console.index) == order

    assert machine.boot("gpu", more=more) is None
    assert len(machine.ran("mount")) == 3 and "second" not in machine.console


def test_slurmd_waits_until_slurm_shows_this_machines_address(machine):
    shown = 'n=$(grep -c ^sinfo "$TIDEGATE_ROOT/../commands"); case $n in 1) exit 1 ;; 2) echo 10.128.0.70 ;; *) echo 10.128.0.7 ;; esac'
    machine.give("sinfo", shown)
    assert machine.boot() is None
    assert [words[0] for words in machine.commands[-6:]] == [*["sinfo", "sleep"] * 2, "sinfo", "systemd-run"]


def test_a_tpu_host_takes_the_name_of_its_worker_number(machine):
    assert machine.boot("v6e", 8, values={"attributes/agent-worker-number": "3", "name": "t1v-n-1"}) is None
    assert " -N lab-v6e-11 " in machine.ran("systemd-run")[0]
    assert machine.boot("v6e", 8) == "reading the settings"


def test_a_tpu_host_can_do_it_all_in_a_container(machine):
    worker = {"attributes/agent-worker-number": "0"}
    assert machine.boot("box", 0, values=worker) is None
    assert (machine.root / "password").read_text().strip() == "ya29.a-token"
    assert machine.ran("systemd-run")[0].endswith(" bash us-docker.pkg.dev/p/r/slurm:1 /opt/tidegate/boot.sh")
    assert not machine.ran("mount")

    shutil.rmtree(machine.root / "run/systemd")
    assert machine.boot("box", 0, values=worker, TIDEGATE_IN_CONTAINER="yes") is None
    assert machine.ran("runuser") and not machine.ran("docker")
    assert machine.commands[-1] == ["slurmd", "-D", "-N", "lab-box-0", "--conf-server", "ctl.example:7001"]


@pytest.mark.parametrize(
    ("command", "text", "step", "reason"),
    [
        ("slurmd", "echo slurm 25.05.1", "checking Slurm's version", "has Slurm 25.05.1, and the controller takes only: 23.02 23.11 24.05 24.11"),
        ("slurmd", "echo slurm-wlm 22.05.8", "checking Slurm's version", "has Slurm 22.05.8"),
        ("mount", "echo access denied; exit 32", "reading the Slurm key from ctl.example:/etc/munge", "access denied"),
        ("scontrol", "exit 1", "asking the controller at ctl.example:7001", "Check the firewall"),
        ("getent", "echo other:x:401", "asking the controller", "slurm needs uid 401, which another user has"),
        ("nvidia-smi", "echo No devices; exit 6", "starting the GPUs", "No devices"),
    ],
)  # fmt: skip
def test_a_failing_step_says_so_and_slurmd_does_not_start(machine, command, text, step, reason):
    machine.give(command, text)
    assert machine.boot("gpu").startswith(step)
    assert reason in machine.console and not machine.ran("systemd-run")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("false; echo went on", "it ended with status 1"),
        ("exec tail -f /dev/null", "it did not end within 2 s"),
    ],
)
def test_a_startup_script_that_fails_or_hangs_stops_the_boot(machine, script, reason):
    assert (
        machine.boot(more=f"    startup_timeout: 2\n    startup_scripts: [{script}]")
        == "running startup script 1"
    )
    assert reason in machine.console and "went on" not in machine.console


def test_a_setting_that_cannot_be_read_is_not_taken_for_an_empty_one(machine):
    assert machine.boot(prepare=lambda server: server.refused.add("attributes/tidegate-mounts"))
    assert "answered 403" in machine.console and not machine.ran("systemd-run")


def test_a_boot_script_that_cannot_be_fetched_says_so(machine):
    assert "Private Google Access" in machine.boot(prepare=lambda server: server.objects.clear())


def test_users_get_their_uid_a_home_and_sudo_and_one_clash_stops_nothing(machine):
    passwd = machine.root / "etc/passwd"
    passwd.write_text("slurm:x:999\nmunge:x:998\nother:x:2003\n")
    for folder in ("home", "etc/skel"):
        (machine.root / folder).mkdir()
    machine.give("getent", f'[ "$1" = passwd ] && grep -E "^$2:|:$2$" {passwd} || [ "$1" != passwd ]')
    machine.give("useradd", f'echo "${{!#}}:x:$2" >>{passwd}')
    users = "users: {first: {uid: 2001}, clash: {uid: 2003, sudo: true}, last.name: {uid: 2002, sudo: true}}"
    assert machine.boot(more=users) is None
    assert passwd.read_text().split()[3:] == ["first:x:2001", "last.name:x:2002"]
    assert sorted(each.name for each in (machine.root / "home").iterdir()) == ["first", "last.name"]
    assert "clash cannot have uid 2003" in machine.console
    sudoers = machine.root / "etc/sudoers.d/tidegate"
    assert sudoers.read_text() == "#2002 ALL=(ALL) NOPASSWD: ALL\n"
    assert machine.boot() is None and sudoers.read_text() == ""


def test_only_missing_packages_are_installed(machine):
    machine.give("dpkg-query", '[ "${!#}" = git ] && printf "install ok installed"')
    machine.give("apt-get", "")
    assert machine.boot(more="    packages: [tmux]\npackages: [git, openmpi-bin]") is None
    assert machine.ran("apt-get")[-1].endswith("120 openmpi-bin tmux")


def test_the_exporters_serve_each_reading_that_a_gpu_has(machine):
    machine.give("prometheus-node-exporter", "")
    machine.give("nvidia-smi", r"printf '0, 97, 100, 81559, 60, 412.5\n1, 0, 1, 81559, [N/A], [N/A]\n'")
    assert machine.boot(more="observability: true") is None
    assert "--web.listen-address=10.128.0.7:9100" in machine.ran("systemd-run")[0]
    assert not (machine.root / "opt/tidegate/gpu-exporter").exists()
    assert machine.boot("gpu", more="observability: true") is None
    machine.run("opt/tidegate/gpu-exporter", machine.root)
    lines = (machine.root / "gpus.prom").read_text().splitlines()
    assert len(lines) == 8
    assert {'gpu_power_watts{gpu="0"} 412.5', 'gpu_utilization_percent{gpu="1"} 0'} < set(lines)


def test_the_example_prolog_and_epilog_give_a_job_an_imex_domain(machine):
    example = parse((ROOT / "examples/everything.yaml").read_bytes(), "test").slurm
    scripts = {
        "attributes/tidegate-prolog-1": example.prologs[0],
        "attributes/tidegate-epilog-1": example.epilogs[0],
    }
    assert machine.boot("gpu", values=scripts) is None
    machine.give("nvidia-imex", "")
    machine.give("sinfo", r"printf '10.0.0.9\n10.0.0.7\n10.0.0.9\n'")
    members = machine.root / "nodes_config.cfg"
    job = {"SLURM_JOB_NODELIST": "lab-gpu-[3-4]", "IMEX_NODES": str(members)}
    machine.run("opt/tidegate/prolog.d/01", **job)
    assert "--nodes lab-gpu-[3-4]" in machine.ran("sinfo")[0]
    assert (members.read_text(), machine.ran("systemctl")) == (
        "10.0.0.7\n10.0.0.9\n",
        ["restart nvidia-imex"],
    )
    machine.run("opt/tidegate/epilog.d/01", **job)
    assert (members.read_text(), machine.ran("systemctl")) == ("", ["stop nvidia-imex"])


def test_prologs_run_in_order_until_one_fails(machine):
    texts = [*(f"echo {n}" for n in range(10)), "false; echo went on", "echo last"]
    assert (
        machine.boot(values={f"attributes/tidegate-prolog-{n}": text for n, text in enumerate(texts, 1)})
        is None
    )
    done = machine.run("opt/tidegate/prolog", check=False)
    assert (done.returncode, done.stdout.split()) == (1, list("0123456789"))
    assert machine.run("opt/tidegate/epilog").stdout == ""
