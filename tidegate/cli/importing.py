"""`tidegate import`."""

import typer

app = typer.Typer()
