"""Making the state folder fit for the agent: its own cluster's, writable by SlurmUser, and with no secret in view."""

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from pwd import struct_passwd

from shared.config.faults import ConfigError
from tidegate.controller.disk import generated
from tidegate.controller.disk.generated import SiteError
from tidegate.controller.disk.last_config import LastConfig
from tidegate.controller.rollout import target

# A site may keep other things there, such as the agent's credentials.
_OURS = (
    *("ledger*", "agent.lock", "agent.wake", "hooks.log", "last-working-cluster.yaml", "layout.json"),
    *("pulse.json", "servers.json", "targets.json", "jobs-exported-until.json"),
    *("history", "loads", "consoles", "rejected", "starts", "requeues"),
)
_COPIES_OF_THE_CONFIG = ("last-working-cluster.*", "layout.json", ".layout.json.new")


def obstacles(root: Path, state_dir: str, user: struct_passwd) -> Iterator[str]:
    """What `make` cannot mend, with its remedy. `root` is / or an image's."""
    inside = Path(state_dir).relative_to("/")
    folder, name = root / inside, user.pw_name
    generated.refuse_links([folder])
    if os.path.lexists(folder) and not folder.is_dir():
        yield f"controller.state_dir: {state_dir} is not a folder; move it away"
        return
    in_use = folder.is_dir() and not _is_empty(folder)
    ours = [path for pattern in _OURS for path in folder.glob(pattern)]
    ours += [each for path in ours if not path.is_symlink() for each in path.glob("*")]
    needs = {path: os.X_OK for path in inside.parents if (root / path).exists()}
    for path in [folder, *ours] if in_use else []:
        needs[path.relative_to(root)] = os.R_OK | os.W_OK | (os.X_OK if path.is_dir() else 0)
    with generated.folder(root) as top, generated.acting_as(user.pw_uid):
        lacking = [p for p, how in needs.items() if not os.access(p, how, dir_fd=top, effective_ids=True)]
    if closed := [path for path in lacking if path in inside.parents]:
        remedy = shlex.join(["chmod", "o+x", f"/{closed[-1]}"])
        yield f"{name} cannot reach {state_dir}; run `{remedy}`, or choose another controller.state_dir"
    elif lacking or (in_use and folder.stat().st_uid != user.pw_uid):
        remedy = shlex.join(["chown", "-h", name, *(f"/{path}" for path in lacking or [inside])])
        yield (
            f"{name} must own its state folder, and be able to write Tidegate's files there; "
            f"run `{remedy}`, and let their owner write them"
        )


def _is_empty(folder: Path) -> bool:
    return all(path.name == "lost+found" for path in folder.iterdir())


def make(folder: Path, user: struct_passwd) -> None:
    """Only an empty folder changes hands: a slip in the config could name one such as /var/lib."""
    with generated.folder(folder, create=True) as found:
        held, seen = Path(f"/proc/self/fd/{found}"), os.fstat(found)
        if (seen.st_uid != user.pw_uid or ~seen.st_mode & 0o700) and _is_empty(held):
            os.chown(held, user.pw_uid, user.pw_gid)
            held.chmod(0o755)
    hide_secrets(folder)


def hide_secrets(folder: Path) -> None:
    """The first release left its copies of the config open to every user, who now get summaries of them."""
    for path in (path for pattern in _COPIES_OF_THE_CONFIG for path in folder.glob(pattern)):
        with contextlib.suppress(OSError), generated.open_file(path) as file:
            if os.fstat(file.fileno()).st_nlink == 1:  # or it may be anyone's file
                os.fchmod(file.fileno(), generated.PRIVATE)
    # Neither a damaged file nor a full disk may keep the agent from starting.
    with contextlib.suppress(ConfigError, OSError, SiteError), generated.as_owner_of(folder):
        if content := (last := LastConfig(folder)).recall():
            last.write_outline(content)
        if current := target.read(folder):
            target.write_summary(folder, current)
