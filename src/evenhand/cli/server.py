"""Commands that start, stop and inspect the server."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import evenhand
from evenhand.cli.options import ConfigFile, Json, print_json
from evenhand.model.home import Home
from evenhand.model.notices import notice

commands = typer.Typer()


@commands.command()
def shares(json: Json = False) -> None:
    """Show what each user holds."""
    from evenhand.report.live import print_shares

    reply = evenhand.Client().shares()
    print_json(asdict(reply)) if json else print_shares(reply)


@commands.command()
def serve(
    config: ConfigFile = None,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="MACHINES", help="The capacity to offer, in place of what is found."),
    ] = None,
    as_before: Annotated[bool, typer.Option("--as-before", hidden=True)] = False,
) -> None:
    """Run the server in the foreground."""
    from evenhand.service.startup import serve

    serve(Home.default(), config, cluster, as_before=as_before)


@commands.command()
def stop() -> None:
    """Stop the server. Running jobs carry on, and waiting ones keep their place."""
    stopped = evenhand.Client().stop()
    if stopped is None:
        notice("No server is running.")
    elif stopped.running or stopped.waiting:
        notice(
            f"Stopped. The next server takes over {stopped.running:,} running and "
            f"{stopped.waiting:,} waiting jobs."
        )
