"""Partitions and windows as tables."""

from collections.abc import Sequence

from evenhand.model.hostlist import compress_hosts
from evenhand.model.units import format_duration
from evenhand.protocol.rules import MachineWindow, Partition
from evenhand.report.live import clock
from evenhand.report.terminal import print_table, say


def print_partitions(partitions: Sequence[Partition]) -> None:
    if not partitions:
        say("No partitions are configured, so every job may use every machine.")
        return
    print_table(
        ("partition", "machines", ">default time", ">most time", "open to"),
        (
            (
                each.partition + " (default)" * each.is_default,
                compress_hosts(each.machines),
                *(
                    format_duration(n) if n else "-"
                    for n in (each.default_time_limit, each.max_time_limit)
                ),
                ", ".join([*each.users, *(f"team {team}" for team in each.teams)]) or "everyone",
            )
            for each in partitions
        ),
    )


def print_windows(windows: Sequence[MachineWindow]) -> None:
    print_table(
        ("window", "machines", "from", "until", "for", "reason"),
        (
            (
                each.window,
                compress_hosts(each.machines),
                clock(each.start),
                clock(each.end),
                f"team {each.team}" if each.team else "maintenance",
                each.reason or "",
            )
            for each in windows
        ),
    )
    for each in (each for each in windows if each.in_the_way):
        fate = "will be evicted for" if each.evict else "may run on into"
        say(
            f"Unless they end first, these jobs {fate} {each.window}: {', '.join(each.in_the_way)}."
        )
