"""What a controller needs besides Slurm's files: two units, its state folder, and the key's export."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shared import names
from shared.config import images
from shared.config.model import Cluster
from tidegate.controller import loads, own_files, reloader, slurm, slurm_files
from tidegate.controller.site import MARK, Site, SiteError

_AGENT, _RELOAD = _UNITS = "tidegate-agent.service", "tidegate-reload.service"
_TIDEGATE = (sys.executable, "-P", "-m", "tidegate")
_TIMEOUT = 120


@dataclass(frozen=True)
class Host:
    """This machine or, with another root, an image of one, in which nothing is started."""

    root: Path = Path("/")

    @property
    def live(self) -> bool:
        return self.root == Path("/")

    def at(self, path: str | Path) -> Path:
        return self.root / Path(path).relative_to("/")

    def unit(self, name: str) -> Path:
        return self.at(f"/etc/systemd/system/{name}")

    @property
    def exports(self) -> Path:
        return self.at("/etc/exports.d/tidegate.exports")

    def run(self, *command: str) -> None:
        if self.live:
            _run(command)


def _run(command: Sequence[str], **how: Any) -> None:
    try:
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=_TIMEOUT, **how)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SiteError(f"{command[0]} cannot be run: {error}") from None
    if done.returncode:
        raise SiteError(f"{Path(command[0]).name} failed: {(done.stderr or done.stdout).strip()[-1_000:]}")


class Installation:
    def __init__(self, host: Host, cluster: Cluster, site: Site, env: Mapping[str, str]) -> None:
        """`env` is for the agent. Raises SiteError with all that stands in the way, before anything is changed."""
        self._host = host
        self._cluster = cluster
        self._env = env
        name = site.settings.get("slurmuser", "root")
        try:
            self._user = pwd.getpwnam(name)
        except KeyError:
            raise SiteError(f"slurm.conf: its SlurmUser, {name}, is not a user here") from None
        if problems := [*_mismatches(cluster, site), *self._lacks()]:
            raise SiteError("\n".join(problems))

    def _lacks(self) -> Iterator[str]:
        cluster, host = self._cluster, self._host
        if cluster.controller.vm:
            yield "controller.vm: the controller that Tidegate makes installs itself"
        if not cluster.controller.key_mount:
            if not cluster.node_ranges:
                yield "network.node_ranges: give the ranges to which the Slurm key may be exported"
            if not host.at(f"{names.KEY_FOLDER}/munge.key").exists():
                yield f"there is no {names.KEY_FOLDER}/munge.key; export yours, and name it in controller.key_mount"
            if host.live and not shutil.which("exportfs"):
                yield "the nodes read the Slurm key over NFS; install nfs-kernel-server (nfs-utils on Red Hat)"
        if not host.live:
            return
        try:
            version = slurm.runner(cluster.controller.slurm_bin)(["sinfo", "--version"]).split()[-1]
            if cluster.controller.slurm_version not in (None, actual := images.release(version)):
                yield f"controller.slurm_version: this is Slurm {actual}; correct the file, and deploy it again"
        except (slurm.SlurmError, ValueError) as error:
            yield f"{error}; if Slurm is not on PATH, name its folder in controller.slurm_bin"
        user = self._user
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        become = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
        try:
            _run(
                [*_TIDEGATE, "validate", "--config", cluster.config_url],
                env={"HOME": user.pw_dir, **self._env},
                **({} if user.pw_uid == os.geteuid() else become),
            )
        except SiteError as error:
            account = names.account(cluster.project, cluster.name, "ctl")
            yield (
                f"{self._user.pw_name} cannot read the deployed config. It must be able to run {sys.executable}, "
                f"with the credentials of {account} (see --credentials). {error}"
            )

    def files(self) -> dict[Path, str]:
        cluster, where = self._cluster, ["--state-dir", self._cluster.controller.state_dir]
        agent = ["agent", "--config", cluster.config_url, *where]
        reload = ["controller", "reload", *where, "--slurm-conf", self._env["SLURM_CONF"]]
        slurm_bin = (
            {"TIDEGATE_SLURM_BIN": cluster.controller.slurm_bin} if cluster.controller.slurm_bin else {}
        )
        files = {
            self._host.unit(_AGENT): self._unit("agent", self._user.pw_name, agent, self._env),
            self._host.unit(_RELOAD): self._unit(
                "writer of Slurm's files", "root", reload, {**self._env, **slurm_bin}
            ),
        }
        if not self._cluster.controller.key_mount:
            files[self._host.exports] = exports(self._host, self._cluster)
        return files

    def _unit(self, title: str, user: str, words: Sequence[str], env: Mapping[str, str]) -> str:
        cluster, command = self._cluster, [*_TIDEGATE, *words]
        return "\n".join([
            MARK,
            "[Unit]",
            f"Description=Tidegate's {title} for the cluster {cluster.name}",
            "Wants=network-online.target",
            "After=network-online.target munge.service slurmctld.service",
            f"RequiresMountsFor={cluster.controller.state_dir}",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            f"User={user}",
            *(f"Environment={_quoted(f'{key}={value}')}" for key, value in env.items()),
            "ExecStart=" + " ".join(_quoted(word.replace("$", "$$")) for word in command),
            "Restart=always",
            "RestartSec=2",
            "NoNewPrivileges=yes",
            "",
            "[Install]",
            "WantedBy=multi-user.target",
            "",
        ])  # fmt: skip

    def start(self) -> None:
        """Once the files are written."""
        host = self._host
        state_dir = host.at(self._cluster.controller.state_dir)
        if not state_dir.exists():
            state_dir.mkdir(parents=True)
            os.chown(state_dir, self._user.pw_uid, self._user.pw_gid)
        if self._cluster.controller.key_mount:
            _unexport(host)
        else:
            host.run("systemctl", "enable", "--now", "nfs-server")
            host.run("exportfs", "-ra")
        host.run("systemctl", "daemon-reload")
        for unit in _UNITS:
            host.run("systemctl", "enable", unit)
            host.run("systemctl", "restart", unit)


def exports(host: Host, cluster: Cluster, folders: Sequence[str] = ()) -> str:
    """The key, and any folders. `secure` answers only ports below 1024, which only root can use."""
    key = host.at(f"{names.KEY_FOLDER}/munge.key")
    uid, gid = (key.stat().st_uid, key.stat().st_gid) if key.exists() or host.live else (0, 0)
    # Each reader counts as the key's owner. A folder is exported only while its disk is mounted.
    rules = {names.KEY_FOLDER: f"ro,secure,all_squash,anonuid={uid},anongid={gid},no_subtree_check"}
    rules |= dict.fromkeys(folders, "rw,secure,no_root_squash,no_subtree_check,mountpoint")
    lines = (
        " ".join([path, *(f"{each}({rule})" for each in cluster.node_ranges)]) for path, rule in rules.items()
    )
    return "\n".join([MARK, *lines, ""])


def _mismatches(cluster: Cluster, site: Site) -> Iterator[str]:
    if site.settings.get("authtype", "auth/munge").lower().removeprefix("auth/") != "munge":
        yield "slurm.conf: the nodes can use only AuthType=auth/munge"
    ports = [int(number) for number in re.findall(r"\d+", site.settings.get("slurmctldport", ""))] or [6817]
    if not ports[0] <= cluster.controller.port <= ports[-1]:
        yield f"controller.port: slurmctld listens on {ports[0]}; correct the file, and deploy it again"


def _quoted(word: str) -> str:
    """One word of a unit file, whatever it holds."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda m: f"\\x{ord(m[0]):02x}", word).replace("%", "%%") + '"'


def _unexport(host: Host) -> None:
    if host.exports.exists() and own_files.is_ours(host.exports):
        host.exports.unlink()
        host.run("exportfs", "-ra")


def remove(host: Host, slurm_dir: Path, state_dir: str) -> None:
    """The state folder stays: it is the record of which machines are still up."""
    for unit in _UNITS:
        if host.unit(unit).exists() and own_files.is_ours(host.unit(unit)):
            host.run("systemctl", "disable", "--now", unit)
            host.unit(unit).unlink()
            host.run("systemctl", "daemon-reload")
    (slurm_dir / reloader.MARKER).unlink(missing_ok=True)
    # With no report left, the agent no longer waits for anyone to load a change.
    loads.report(host.at(state_dir)).unlink(missing_ok=True)
    _unexport(host)
    hooks = [slurm_files.hook_path(slurm_dir, hook) for hook in slurm_files.HOOKS]
    for path in (*hooks, *(slurm_dir / name for name in slurm_files.FILES)):
        if path.exists() and own_files.is_ours(path):
            path.unlink()
