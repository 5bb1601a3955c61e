"""Finished jobs, from `sacct` to the topic that BigQuery reads."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path

from shared import names
from tidegate.controller import own_files
from tidegate.controller.slurm import Run, SlurmError

_SETTLE = 300  # seconds for a job's end to reach the database
_LONGEST_WINDOW = 6 * 3_600
_ENDED = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO"


def _time(text: str) -> int | None:
    return int(text) * 1_000_000 if text.isdecimal() else None


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


# Each column of infra/jobs.json, with sacct's field.
_COLUMNS: dict[str, tuple[str, Callable[[str], object]]] = {
    "cluster": ("Cluster", str),
    "job_id": ("JobIDRaw", _number),
    "job": ("JobID", str),
    "name": ("JobName", str),
    "user": ("User", str),
    "account": ("Account", str),
    "partition": ("Partition", str),
    "qos": ("QOS", str),
    "state": ("State", lambda text: text.partition(" ")[0]),
    "exit_code": ("ExitCode", str),
    "submitted": ("Submit", _time),
    "started": ("Start", _time),
    "ended": ("End", _time),
    "elapsed_seconds": ("ElapsedRaw", _number),
    "node_count": ("AllocNodes", _number),
    "cpus": ("AllocCPUS", _number),
    "tres": ("AllocTRES", str),
    "nodes": ("NodeList", str),
}


def export(run: Run, publish: Callable[[str, list[bytes]], None], state_dir: Path, now: float) -> None:
    """The mark moves only after the publish, so a crash repeats rows and loses none."""
    mark, until = state_dir / "jobs-exported-until.json", int(now) - _SETTLE
    since = json.loads(mark.read_text())["until"] if mark.exists() else until - _LONGEST_WINDOW
    until = min(until, since + _LONGEST_WINDOW)
    if since < until:
        publish(names.JOBS_CHANNEL, [json.dumps(row).encode() for row in finished(run, since, until)])
        own_files.write(mark, json.dumps({"version": 1, "until": until}) + "\n")


def finished(run: Run, since: int, until: int) -> list[dict[str, object]]:
    """Those that ended after `since`, up to and with `until`."""
    end = secrets.token_hex(16)  # no job's name can hold it, as one can hold | or a newline
    fields = ",".join(field for field, _ in _COLUMNS.values())
    window = [f"--starttime=uts{since}", f"--endtime=uts{until + 1}", f"--state={_ENDED}"]
    options = [
        "--allusers",
        "--allocations",
        "--duplicates",
        "--noheader",
        "--parsable",
        f"--delimiter={end}",
    ]
    *cells, rest = run(["sacct", *options, *window, f"--format={fields}"]).split(end)
    if rest.strip() or len(cells) % len(_COLUMNS):
        raise SlurmError("sacct's answer is cut short or garbled")
    rows = []
    for start in range(0, len(cells), len(_COLUMNS)):
        texts = [cells[start].lstrip("\n"), *cells[start + 1 : start + len(_COLUMNS)]]
        row = {
            name: convert(text) for (name, (_, convert)), text in zip(_COLUMNS.items(), texts, strict=True)
        }
        if isinstance(ended := row["ended"], int) and since < ended // 1_000_000 <= until:
            rows.append(row)
    return rows
