"""Reading `squeue`'s columns, any of which can hold text that a user wrote."""

import secrets
from collections.abc import Sequence

from tidegate.controller.slurm.client import RunCommand, SlurmError


def rows(run: RunCommand, fields: Sequence[str], *which: str) -> list[list[str]]:
    """Raises SlurmError."""
    end = f"|{secrets.token_hex(8)}"
    layout = ",".join(f"{field}:{end}" for field in fields)
    *lines, rest = run(["squeue", "--all", "--noheader", *which, "--Format", layout]).split(f"{end}\n")
    found = [line.split(end) for line in lines]
    if rest or any(len(cells) != len(fields) for cells in found):
        raise SlurmError("squeue's answer is cut short or garbled")
    return found
