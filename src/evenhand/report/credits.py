"""Statements and prices as tables."""

from collections.abc import Iterable

from evenhand.model.units import format_amount
from evenhand.protocol.market import Price, Statement
from evenhand.report.live import clock
from evenhand.report.terminal import Table, counted, print_table, say


def print_statement(statement: Statement) -> None:
    if not statement.enabled:
        say("The market is off. Balance: 0 credits.")
        return
    held = f", and {statement.held:,} held for pipelines" * bool(statement.held)
    say(f"Balance of {statement.user}: {counted(statement.balance, 'credit')}{held}.")
    print_table(
        ("time", "entry", ">balance", ">held", "job", "note"),
        (
            (clock(e.time), e.kind, _signed(e.change), _signed(e.held_change), e.job or "", e.note)
            for e in statement.entries
        ),
    )


def _signed(credits: int) -> str:
    return f"{credits:+,}" if credits else ""


def price_table(prices: Iterable[Price]) -> Table:
    return ("machine", ">price", ">cpu", ">memory", ">running", ">waiting", "unusable because"), [
        (
            each.machine,
            *(f"{count:,}" for count in (each.price, each.cpu)),
            format_amount(each.memory, True),
            *(f"{count:,}" for count in (each.running, each.waiting)),
            each.reason or "",
        )
        for each in prices
    ]
