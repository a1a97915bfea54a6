"""A solved market in words and tables, for the terminal and the page alike."""

from collections.abc import Iterable

from evenhand.market.solution import Solution
from evenhand.model.text import shorten
from evenhand.report.terminal import Table, counted, percent, print_table, say

_MOST_ROWS = 30
_MOST_STAGES = 6


def print_market(solution: Solution, what_if: Solution | None) -> None:
    say(verdict(solution))
    for title, (headings, rows) in tables(solution, what_if).items():
        say("", title)
        print_table(headings, rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            say(f"... and {len(rows) - _MOST_ROWS:,} more. --json lists them all.")


def verdict(solution: Solution) -> str:
    rounds, certificate = counted(solution.rounds, "round"), solution.certificate
    if solution.converged:
        return (
            f"The bids settled after {rounds}. By changing its own bids, no user could save more "
            f"than {certificate.could_gain:.2g} s."
        )
    return (
        f"The bids did NOT settle in {rounds}. By changing its own bids, {certificate.user} could "
        f"still save {certificate.could_gain:.4g} s."
    )


def tables(solution: Solution, what_if: Solution | None) -> dict[str, Table]:
    found = {
        "Users (times in seconds)": _users(solution),
        "Machines": (
            ["machine", ">speed", ">price"],
            [[m.machine, _figure(m.speed), _figure(m.price)] for m in solution.machines],
        ),
        "Serial times beside the baselines": _baselines(solution),
    }
    if what_if:
        settled = "" if what_if.converged else "; these bids did NOT settle"
        found[f"What if (times in seconds{settled})"] = _changes(solution, what_if)
    return found


def _users(solution: Solution) -> Table:
    headings = ["user", ">budget", ">planned", ">with release", ">serial", "bids", "shares"]
    return headings, [
        [
            shorten(user.user, 32),
            *map(_figure, (user.budget, *vars(user.time).values())),
            _listed(map(_figure, user.bids[: _MOST_STAGES + 1])),
            _listed(map(percent, user.shares[: _MOST_STAGES + 1])),
        ]
        for user in solution.users
    ]


def _baselines(solution: Solution) -> Table:
    return ["sharing", ">served", ">mean time", ">worst slowdown"], [
        [
            name.replace("_", " "),
            f"{service.served:,} of {len(solution.users):,}",
            _figure(service.mean_time),
            _figure(service.worst_slowdown),
        ]
        for name, service in solution.baselines.items()
    ]


def _changes(before: Solution, after: Solution) -> Table:
    """Those whose budget changed, and then those who lose most."""
    pairs = sorted(
        zip(before.users, after.users, strict=True),
        key=lambda pair: (
            pair[0].budget == pair[1].budget,
            pair[0].time.serial - pair[1].time.serial,
        ),
    )
    return ["user", ">budget", ">planned", ">serial"], [
        [
            shorten(old.user, 32),
            _shift(old.budget, new.budget),
            _shift(old.time.planned, new.time.planned),
            _shift(old.time.serial, new.time.serial),
        ]
        for old, new in pairs
    ]


def _shift(before: float, after: float) -> str:
    if _figure(before) == _figure(after):
        return _figure(before)
    return f"{_figure(before)} to {_figure(after)} ({after / before - 1:+.1%})"


def _listed(cells: Iterable[str]) -> str:
    shown = list(cells)
    return ", ".join(shown[:_MOST_STAGES] + ["..."] * (len(shown) > _MOST_STAGES))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"
