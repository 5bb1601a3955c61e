"""The commands that set a cluster up, and check it with an admin's own credentials."""

import typer

app = typer.Typer()
