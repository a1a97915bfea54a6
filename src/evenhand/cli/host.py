"""Commands that set this machine up, and check it."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli.options import ConfigFile, Json, print_json
from evenhand.model.errors import InputError
from evenhand.model.notices import notice

if TYPE_CHECKING:
    from evenhand.host.doctor import Finding

commands = typer.Typer()


@commands.command()
def setup(
    admin: Annotated[
        list[str] | None,
        typer.Option(metavar="ACCOUNT", help="An admin. Repeatable. Default: who ran sudo."),
    ] = None,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    json: Json = False,
) -> None:
    """Make this machine a shared server under systemd. It shows its changes, and asks first."""
    _require_linux()
    from evenhand.host.doctor import examine_once_started
    from evenhand.host.setup import carry_out, obstacle, plan_setup
    from evenhand.report.terminal import say

    if (cause := obstacle()) and not dry_run:
        raise InputError(cause)
    plan = plan_setup(admin or ())
    if not json:
        say(*plan.lines())
        sys.stdout.flush()
    findings = []
    if not dry_run:
        if not yes and (json or not sys.stdin.isatty()):
            raise InputError("Nothing was changed, since nobody can be asked. Add --yes.")
        if not yes:
            typer.confirm("Go ahead?", abort=True)
        carry_out(plan)
        findings = examine_once_started()
    elif cause:
        notice(cause)
    if json:
        print_json({"plan": asdict(plan), "findings": list(map(asdict, findings))})
    elif findings:
        _print([each for each in findings if each.verdict != "ok"])
    _exit_by(findings)
    if findings:
        notice("The server runs. Any account can now try `evenhand run -- id`.")


@commands.command()
def doctor(config: ConfigFile = None, json: Json = False) -> None:
    """Check this machine and its server, and name each fix. The exit status is 1 for a fault."""
    _require_linux()
    from evenhand.host.doctor import examine

    findings = examine(config)
    if json:
        print_json({"findings": list(map(asdict, findings))})
    else:
        _print(findings)
    _exit_by(findings)


def _require_linux() -> None:
    if sys.platform != "linux":
        raise InputError("A server needs Linux. Here, use simulate and the offline commands.")


def _print(findings: list["Finding"]) -> None:
    from evenhand.report.terminal import say

    for each in findings:
        verdict = each.verdict.upper() if each.verdict == "fault" else each.verdict
        say(f"{verdict:8} {each.check:14} {each.found}")
        if each.fix:
            say(f"{'':23} {each.fix}")


def _exit_by(findings: list["Finding"]) -> None:
    if any(each.verdict == "fault" for each in findings):
        raise typer.Exit(1)
