"""Commands for credits, and for boosts in the queue."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import evenhand
from evenhand.cli.options import Json, OnlyUser, Payer, duration, print_json
from evenhand.model.errors import InputError

if TYPE_CHECKING:
    from evenhand.protocol.market import Statement

commands = typer.Typer()
credits = typer.Typer(name="credits", invoke_without_command=True)
commands.add_typer(credits)


@credits.callback()
def statement(
    context: typer.Context,
    user: OnlyUser = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Entries to show.")] = 20,
    json: Json = False,
) -> None:
    """Show your balance and a statement."""
    if not context.invoked_subcommand:
        _show(evenhand.Client().credits(user=user, limit=limit), json)


@credits.command(context_settings={"ignore_unknown_options": True})
def grant(user: str, credits: int, json: Json = False) -> None:
    """For admins: give a user credits, even past `max_balance`."""
    _show(evenhand.Client().grant(user, credits), json)


def _show(statement: "Statement", json: bool) -> None:
    from evenhand.report.credits import print_statement

    print_json(asdict(statement)) if json else print_statement(statement)


@commands.command()
def boost(
    credits: Annotated[int, typer.Option(metavar="N", help="What to pay.")],
    lasting: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 2h.")],
    user: Payer = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Pay nothing, and show when your jobs would start.")
    ] = False,
    job: Annotated[str | None, typer.Option(metavar="ID", help="With --dry-run: this one.")] = None,
    json: Json = False,
) -> None:
    """Pay credits to raise your weight in the queue for a time."""
    from evenhand.report.credits import print_preview
    from evenhand.report.live import clock

    client, seconds = evenhand.Client(), duration("--for", lasting) or 0
    if job and not dry_run:
        raise InputError("--job goes with --dry-run, since a boost is for all of your jobs.")
    if dry_run:
        preview = client.preview_boost(credits, seconds, user=user, job=job)
        print_json(asdict(preview)) if json else print_preview(preview)
        return
    reply = client.boost(credits, seconds, user=user)
    if json:
        print_json(asdict(reply))
    else:
        print(f"Weight x{reply.factor:.3g} until {clock(reply.until)}. Balance: {reply.balance:,}.")
