"""`tidegate agent` and `tidegate status`."""

import dataclasses
import json
import sys
import time
from collections import defaultdict
from datetime import datetime
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from shared import logs, nodes
from shared.config.model import Cluster
from tidegate.cli import options
from tidegate.controller import status as ledger_status


def agent(
    config: options.Config = options.DEFAULT_CONFIG,
    state_dir: options.StateDir = None,
    sync_seconds: Annotated[float, typer.Option(min=0.5, help="How often to publish every want.")] = 60.0,
    standby: Annotated[
        bool,
        typer.Option(
            "--standby", help="If another agent has the state folder, wait, and take over when it ends."
        ),
    ] = False,
) -> None:
    """Run the agent beside slurmctld, as SlurmUser, until SIGTERM.

    Example: tidegate agent --config gs://my-bucket/cluster.yaml
    """
    from tidegate.controller import service

    logs.send_to(sys.stdout)
    try:
        service.serve(config, options.working_config(config, state_dir)[1], sync_seconds, standby)
    except service.AlreadyRunning as error:
        raise options.Refusal(error) from None


def status(
    config: options.Config = options.DEFAULT_CONFIG,
    state_dir: options.StateDir = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with a row for each node.")] = False,
) -> None:
    """Show every node that is not off, from the ledger alone.

    Example: tidegate status --json
    """
    cluster, state_dir = options.working_config(config, state_dir)
    if not state_dir.is_dir():
        typer.echo(
            f"note: {state_dir} does not exist; run this on the controller, or give --state-dir", err=True
        )
    report = ledger_status.read(cluster, state_dir, time.time())
    if as_json:
        typer.echo(json.dumps(dataclasses.asdict(report)))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    for nodeset in report.nodesets:
        if cluster.nodesets[nodeset.name].kind == "external":
            console.print(f"{nodeset.name}: external; see sinfo")
            continue
        sizes = f"{nodeset.static_nodes} static, {nodeset.dynamic_nodes} dynamic"
        console.print(f"{nodeset.name}: {nodeset.up} up of {sizes}", soft_wrap=True)
        if nodeset.paused_until:
            until = f"{datetime.fromtimestamp(nodeset.paused_until):%H:%M:%S}"
            why = f"its machines do not join Slurm. Their console output is in {state_dir / 'consoles'}"
            console.print(f"  paused until {until}: {why}", soft_wrap=True)
        if nodeset.cool_down_until:
            until = f"{datetime.fromtimestamp(nodeset.cool_down_until):%H:%M:%S}"
            console.print(f"  cooling down until {until}: every offer was refused", soft_wrap=True)
        if nodeset.last_failure:
            console.print(f"  last failure: {nodeset.last_failure}", soft_wrap=True)
    if report.nodes:
        console.print()
        console.print(_table(cluster, report))


def _table(cluster: Cluster, report: ledger_status.Status) -> Table:
    groups = defaultdict(list)
    for node in report.nodes:
        groups[node.nodeset, node.state, node.reason or ""].append(node)
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for heading in ("NODES", "STATE", "RESUMED FOR", "REASON"):
        table.add_column(heading, overflow="fold")
    for (_, state, reason), group in groups.items():
        hostlist = nodes.fold(
            cluster.name, filter(None, (nodes.parse(cluster.name, each.name) for each in group))
        )
        jobs = sorted({job for each in group for job in each.jobs})
        more = f" and {len(jobs) - 5} more" if len(jobs) > 5 else ""
        table.add_row(hostlist, state, f"job {', '.join(map(str, jobs[:5]))}{more}" if jobs else "", reason)
    return table
