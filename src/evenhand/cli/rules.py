"""Commands for partitions and windows."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import evenhand
from evenhand.cli.flags import option
from evenhand.cli.options import MACHINE_NAMES, Json, duration, print_json

if TYPE_CHECKING:
    from evenhand.protocol.rules import MachineWindow

commands = typer.Typer()
window = typer.Typer(no_args_is_help=True, help="Keep machines for maintenance, or for a team.")
commands.add_typer(window, name="window")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@commands.command()
def partitions(json: Json = False) -> None:
    """Show the partitions, with their machines and time limits, and who may use them."""
    from evenhand.report.rules import print_partitions

    found = evenhand.Client().partitions()
    print_json({"partitions": list(map(asdict, found))}) if json else print_partitions(found)


@window.command()
def add(
    name: Name,
    machines: Annotated[
        list[str],
        typer.Argument(metavar="MACHINE...", help="Or gpu[1-4], or ALL.", **MACHINE_NAMES),
    ],
    start: Annotated[str, typer.Option(metavar="TIME", help="Such as 2027-03-01T09:00.")] = "now",
    end: Annotated[str | None, option(metavar="TIME", help="Or give --for.")] = None,
    lasting: Annotated[str | None, option("--for", metavar="DURATION", help="Such as 4h.")] = None,
    team: Annotated[str | None, option(metavar="NAME", help="Default: for maintenance.")] = None,
    reason: Annotated[str | None, option(metavar="TEXT", help="Shown to users.")] = None,
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Evict no job when it starts.")
    ] = False,
    json: Json = False,
) -> None:
    """For admins: add a window, or replace the one of that name."""
    found = evenhand.Client().add_window(
        name,
        machines,
        start=start,
        end=end,
        duration=duration("--for", lasting),
        team=team,
        reason=reason,
        evict=not keep_running,
    )
    _show(found, json)


@window.command("list")
def list_windows(json: Json = False) -> None:
    """Show the windows that have not ended, and the jobs that are in their way."""
    _show(evenhand.Client().windows(), json)


@window.command()
def remove(name: Name, json: Json = False) -> None:
    """For admins: remove a window, or end it early."""
    _show(evenhand.Client().remove_window(name), json)


def _show(windows: list["MachineWindow"], json: bool) -> None:
    from evenhand.report.rules import print_windows

    print_json({"windows": list(map(asdict, windows))}) if json else print_windows(windows)
