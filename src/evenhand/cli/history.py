"""Commands that show who holds and has used what."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

import evenhand
from evenhand.cli.options import Json, OnlyUser, Out, duration, print_json
from evenhand.model.files import check_writable, writing

commands = typer.Typer()


@commands.command()
def shares(json: Json = False) -> None:
    """Show what each user holds."""
    from evenhand.report.live import print_shares

    reply = evenhand.Client().shares()
    print_json(asdict(reply)) if json else print_shares(reply)


@commands.command()
def usage(
    last: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "30d",
    user: OnlyUser = None,
    json: Json = False,
) -> None:
    """Show what finished jobs asked for and used, and what to ask for next time."""
    from evenhand.report.live import print_usage

    reply = evenhand.Client().usage(last=duration("--last", last) or 0, user=user)
    print_json(asdict(reply)) if json else print_usage(reply)


@commands.command()
def export(
    out: Out = None,
    last: Annotated[str | None, typer.Option(metavar="DURATION", help="Default: all.")] = None,
    machines: Annotated[bool, typer.Option("--machines", help="Write machines.csv.")] = False,
) -> None:
    """Write the finished jobs as jobs.csv, for `simulate` and `compare`."""
    check_writable(out, inputs=())
    pieces = evenhand.Client().export(last=duration("--last", last), machines=machines)
    if out is None:
        sys.stdout.buffer.writelines(pieces)
        return
    with writing(out), out.open("wb") as file:
        file.writelines(pieces)
