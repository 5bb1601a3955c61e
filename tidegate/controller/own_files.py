"""Writing and removing the files that Tidegate generates, and never one that it did not."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tidegate.controller.site import MARK, SiteError


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(1_000)


def refuse_others(paths: Iterable[Path]) -> None:
    if others := [str(path) for path in paths if path.exists() and path.stat().st_size and not is_ours(path)]:
        raise SiteError(
            f"Tidegate did not write {', '.join(others)}, and will not overwrite it; move it away"
        )


def write_all(files: Mapping[Path, str]) -> None:
    refuse_others(files)
    for path, text in files.items():
        write(path, text)


def write(path: Path, text: str, mode: int = 0o644) -> None:
    """In one step, since slurmctld may be reading it. Slurm refuses hooks that others can write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text, encoding="utf-8")
    draft.chmod(0o755 if text.startswith("#!") else mode)
    draft.replace(path)


def write_private(path: Path, text: str, owner: int | None) -> None:
    """No one else can read it at any moment."""
    refuse_others([path])
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    draft.write_text(text, encoding="utf-8")
    os.chown(draft, -1 if owner is None else owner, -1)
    draft.replace(path)


@contextlib.contextmanager
def as_owner_of(folder: Path) -> Iterator[None]:
    """For root in SlurmUser's folder: it leaves no file there that SlurmUser cannot use, and follows no link out."""
    owner, group = folder.stat(), os.getegid()
    if os.geteuid() or not owner.st_uid:
        yield
        return
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
