"""The commands that set a cluster up, and check it with an admin's own credentials."""

import typer

from tidegate.cli import cleanup, dead_letters, doctor, start

app = typer.Typer()
for command in (start.init, start.schema, doctor.doctor, cleanup.cleanup):
    app.command()(command)
app.add_typer(dead_letters.app, name="dead-letters")
