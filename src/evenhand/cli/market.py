"""Commands of the bidding game."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli.options import Json, Report, print_json
from evenhand.model.errors import InputError
from evenhand.model.files import check_writable

commands = typer.Typer(
    name="market", help="Machines shared in proportion to bids.", no_args_is_help=True
)


@commands.command()
def solve(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO.toml")],
    what_if: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANGE", help="USER.budget=N or MACHINE.speed=N. Repeatable."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="FRACTION", help="Stop when no time changes by more.")
    ] = 1e-9,
    max_rounds: Annotated[int, typer.Option(metavar="N", help="Give up after N rounds.")] = 1000,
    report: Report = None,
    json: Json = False,
) -> None:
    """Find the bids at which no user wants to change its own."""
    from evenhand.api.market import solve_market
    from evenhand.report.market import print_market

    check_writable(report, inputs=(scenario,))
    changes = dict(map(_change, what_if or ()))
    solution = solve_market(scenario, what_if=changes, tolerance=tolerance, max_rounds=max_rounds)
    if report:
        solution.write_report(report)
    print_json(solution.to_dict()) if json else print_market(solution, solution.what_if)


def _change(text: str) -> tuple[str, float]:
    key, _, value = text.rpartition("=")
    try:
        return key.strip(), float(value)
    except ValueError:
        raise InputError(f"--what-if {text}: write it like ana.budget=200.") from None
