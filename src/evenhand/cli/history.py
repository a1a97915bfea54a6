"""Commands that show who holds and has used what."""

import shlex
import sys
from dataclasses import asdict
from typing import Annotated

import typer

import evenhand
from evenhand.cli.options import Json, OnlyUser, Out, Report, duration, print_json
from evenhand.model.errors import InputError
from evenhand.model.files import check_writable, writing
from evenhand.model.notices import notice

commands = typer.Typer()

Month = Annotated[
    str | None,
    typer.Option(metavar="YYYY-MM", help="Or `this` or `last`, in the server's time zone."),
]
From = Annotated[
    str | None,
    typer.Option("--from", metavar="DATE", help="Such as 2027-03-01 or 2027-03-01T09:00."),
]
To = Annotated[
    str | None, typer.Option("--to", metavar="DATE", help="With no time, that day is included.")
]


@commands.command()
def shares(json: Json = False) -> None:
    """Show what each user holds."""
    from evenhand.report.live import print_shares

    reply = evenhand.Client().shares()
    print_json(asdict(reply)) if json else print_shares(reply)


@commands.command()
def usage(
    context: typer.Context,
    last: Annotated[str, typer.Option(metavar="DURATION", help="How far back to look.")] = "30d",
    user: OnlyUser = None,
    json: Json = False,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Sum by user, team, machine or gpu-model."),
    ] = None,
    month: Month = None,
    since: From = None,
    until: To = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print the sums as CSV.")] = False,
    report: Report = None,
) -> None:
    """Show what finished jobs asked for and used, and what to ask for next time.

    With --by, --month, --from, --to, --csv or --report, show the accounts: the GPU-hours and other
    hours that every attempt held.
    """
    seconds = duration("--last", last) or 0
    if not (by or csv or report) and (month, since, until) == (None, None, None):
        from evenhand.report.live import print_usage

        reply = evenhand.Client().usage(last=seconds, user=user)
        print_json(asdict(reply)) if json else print_usage(reply)
        notice(
            "This leaves out running and cancelled jobs, most failed ones, earlier attempts and "
            "pipelines. `evenhand usage --by user` counts them all."
        )
        return

    from evenhand.model.spreadsheets import write_rows
    from evenhand.report.accounts import csv_rows, print_accounts, write_accounts_page

    if json and csv:
        raise InputError("--json and --csv both print to standard output. Keep one.")
    check_writable(report, inputs=())
    source = context.get_parameter_source("last")
    accounts = evenhand.Client().accounts(
        by=by or "user",
        month=month,
        since=since,
        until=until,
        last=None if source and source.name == "DEFAULT" else seconds,
        user=user,
    )
    if report:
        write_accounts_page(accounts, shlex.join(["evenhand", *sys.argv[1:]]), report)
    if csv:
        write_rows(csv_rows(accounts), None)
    else:
        print_json(asdict(accounts)) if json else print_accounts(accounts)


@commands.command()
def export(
    out: Out = None,
    last: Annotated[str | None, typer.Option(metavar="DURATION", help="Default: all.")] = None,
    machines: Annotated[bool, typer.Option("--machines", help="Write machines.csv.")] = False,
    attempts: Annotated[
        bool, typer.Option("--attempts", help="Write every attempt, with the hours that it held.")
    ] = False,
    month: Month = None,
    since: From = None,
    until: To = None,
) -> None:
    """Write the finished jobs as jobs.csv, for `simulate` and `compare`."""
    if attempts and machines:
        raise InputError("--attempts and --machines are different files. Keep one.")
    if not attempts and (month, since, until) != (None, None, None):
        raise InputError("--month, --from and --to go with --attempts. Add it, or use --last.")
    check_writable(out, inputs=())
    client, seconds = evenhand.Client(), duration("--last", last)
    if attempts:
        pieces = client.export_attempts(month=month, since=since, until=until, last=seconds)
    else:
        pieces = client.export(last=seconds, machines=machines)
    if out is None:
        sys.stdout.buffer.writelines(pieces)
    else:
        with writing(out), out.open("wb") as file:
            file.writelines(pieces)
    if not (attempts or machines):
        notice(
            "This leaves out running jobs, pipelines and all but each job's last attempt. "
            "`evenhand export --attempts` writes them all."
        )
