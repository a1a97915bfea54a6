"""Commands that run the server and look after its machines."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evenhand
from evenhand.cli.options import MACHINE_NAMES, ConfigFile, Json, print_json
from evenhand.model.notices import notice

if TYPE_CHECKING:
    from evenhand.protocol.cluster import MachineStatus

commands = typer.Typer()

Names = Annotated[list[str], typer.Argument(metavar="MACHINE...", **MACHINE_NAMES)]


@commands.command()
def serve(
    config: ConfigFile = None,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="MACHINES", help="The capacity to offer, in place of what is found."),
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="local|ray|libvirt", help="Where jobs run.")
    ] = "local",
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Ray's head. Default: this machine's.")
    ] = None,
    host: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]URI", help="A libvirt host. Repeatable.")
    ] = None,
    background: Annotated[
        bool, typer.Option("--background", help="Return once it serves. It logs to server.log.")
    ] = False,
    as_before: Annotated[bool, typer.Option("--as-before", hidden=True)] = False,
) -> None:
    """Run the server, in the foreground by default."""
    from evenhand.service.server.options import Options
    from evenhand.service.server.startup import serve

    config, cluster = (file and file.absolute() for file in (config, cluster))
    options = None if as_before else Options(config, cluster, backend.lower(), address, host)
    serve(options, background)


@commands.command()
def stop(json: Json = False) -> None:
    """Stop the server. Running jobs carry on, and waiting ones keep their place."""
    stopped = evenhand.Client().stop()
    if json:
        print_json({"stopped": stopped and asdict(stopped)})
    elif stopped is None:
        notice("No server is running.")
    elif stopped.running or stopped.waiting:
        notice(
            f"Stopped. The next server takes over {stopped.running:,} running and "
            f"{stopped.waiting:,} waiting jobs."
        )


@commands.command()
def reload(json: Json = False) -> None:
    """Have the server read its configuration again."""
    reply = evenhand.Client().reload()
    if json:
        print_json(asdict(reply))
    else:
        notice(f"Reloaded. Changed: {', '.join(reply.changed) or 'nothing'}.")
        for warning in reply.warnings:
            notice(f"Warning: {warning}")


@commands.command()
def backup(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the server's database, while it runs. Logs are not in it."""
    evenhand.Client().backup(file)


@commands.command()
def restore(file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Put a backup in the place of a stopped server's database, and keep the old one aside."""
    from evenhand.service.server import startup

    if old := startup.restore(file):
        notice(f"The database that was there is now {old}.")
    notice("Restored. Jobs that were waiting at the backup will run when the server starts.")


@commands.command()
def machines(json: Json = False) -> None:
    """Show the machines, what is held on them, and how limits are enforced."""
    _show(evenhand.Client().machines(), json)


@commands.command()
def drain(
    names: Names,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Shown to users.")] = None,
    json: Json = False,
) -> None:
    """Start nothing more on machines, and migrate their guests away."""
    _show(evenhand.Client().drain(*names, reason=reason), json)


@commands.command()
def resume(names: Names, json: Json = False) -> None:
    """Use drained machines again."""
    _show(evenhand.Client().resume(*names), json)


@commands.command()
def forget(names: Names, json: Json = False) -> None:
    """Remove machines that are down for good."""
    _show(evenhand.Client().forget(*names), json)


def _show(machines: list["MachineStatus"], json: bool) -> None:
    from evenhand.report.live import machine_table, machine_warnings
    from evenhand.report.terminal import print_table, say

    if json:
        print_json({"machines": list(map(asdict, machines))})
    else:
        print_table(*machine_table(machines))
        say(*machine_warnings(machines))
