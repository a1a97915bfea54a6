"""What `inspect` found, for the terminal."""

from collections.abc import Mapping

from evenhand.model.text import shorten
from evenhand.model.units import describe_amounts, format_amount, format_duration
from evenhand.report.terminal import counted, print_table, say
from evenhand.traces.inspection import Inspection, JobTotals, MachineTotals

_MOST_ROWS = 10


def print_inspection(inspection: Inspection) -> None:
    in_bytes = frozenset(inspection.in_bytes)
    say(f"Format: {inspection.format}.")
    if inspection.jobs:
        _print_jobs(inspection.jobs, in_bytes)
    if inspection.machines:
        say(*[""] * bool(inspection.jobs))
        _print_machines(inspection.machines, in_bytes)


def _print_jobs(jobs: JobTotals, in_bytes: frozenset[str]) -> None:
    teams = f" in {counted(jobs.teams, 'team')}" if jobs.teams else ""
    say(
        f"{counted(jobs.records, 'record')}, of {counted(jobs.jobs, 'job')}. "
        f"{jobs.replayable:,} can be replayed: {counted(jobs.tasks, 'task')} of "
        f"{counted(jobs.users, 'user')}{teams}."
    )
    if jobs.still_running:
        say(
            f"Still running at the export: {jobs.still_running:,} more, replayed for their time so "
            "far. The use below is that of ended jobs."
        )
    _print_skipped(jobs.skipped)
    if jobs.outran_limit:
        say(f"{jobs.outran_limit:,} ran past their time limit.")
    if span := jobs.span:
        first = span.start_date or f"{format_amount(span.start)} s"
        last = span.end_date or f"{format_amount(span.end)} s"
        say(f"From {first} to {last} ({format_duration(span.end - span.start)}).")
    if jobs.not_modelled:
        say(f"A replay leaves out: {'; '.join(jobs.not_modelled)}.")
    say("")
    print_table(
        ("resource", ">asked by all jobs", ">used, x seconds", ">most at once"),
        (
            (
                name,
                format_amount(asked, name in in_bytes),
                _total(jobs.resource_seconds[name], name in in_bytes),
                format_amount(jobs.peak[name], name in in_bytes) if jobs.peak else "-",
            )
            for name, asked in jobs.asked.items()
        ),
    )
    if not jobs.tasks:
        return
    say("")
    print_table(
        (">tasks", "commonest shapes"),
        (
            (
                f"{shape.tasks:,}",
                describe_amounts(shape.resources, in_bytes)
                + (f" ({shape.gpu_model})" if shape.gpu_model else "")
                + (f", on each of {shape.nodes} machines" if shape.nodes > 1 else ""),
            )
            for shape in jobs.shapes
        ),
    )
    say("")
    print_table(
        ("user", ">tasks", *(f">{name} x seconds" for name in jobs.asked)),
        (
            (
                shorten(user.user, 24),
                f"{user.tasks:,}",
                *(_total(n, name in in_bytes) for name, n in user.resource_seconds.items()),
            )
            for user in jobs.by_user[:_MOST_ROWS]
        ),
    )
    _print_rest(jobs.users, "user")
    if jobs.teams:
        say("")
        busiest = list(jobs.tasks_by_team.items())[:_MOST_ROWS]
        print_table(("team", ">tasks"), ((team, f"{count:,}") for team, count in busiest))
        _print_rest(jobs.teams, "team")


def _print_machines(machines: MachineTotals, in_bytes: frozenset[str]) -> None:
    gpus = f" ({machines.with_gpus:,} with GPUs)" if machines.with_gpus else ""
    capacity = describe_amounts(machines.capacity, in_bytes)
    say(f"{counted(machines.machines, 'machine')}{gpus}: {capacity}.")
    _print_skipped(machines.skipped)
    say("")
    print_table(
        (">machines", "each has", "names"),
        (
            (
                f"{kind.count:,}",
                describe_amounts(kind.capacity, in_bytes)
                + (f" ({kind.gpu_model})" if kind.gpu_model else ""),
                shorten(kind.names, 40),
            )
            for kind in machines.kinds[:_MOST_ROWS]
        ),
    )
    _print_rest(len(machines.kinds), "kind")


def _total(amount: float, in_bytes: bool) -> str:
    return format_amount(amount, True) if in_bytes else f"{amount:,.2f}".removesuffix(".00")


def _print_skipped(skipped: Mapping[str, int]) -> None:
    say(*(f"Skipped: {count:,} ({reason})." for reason, count in skipped.items()))


def _print_rest(count: int, noun: str) -> None:
    if count > _MOST_ROWS:
        say(f"... and {counted(count - _MOST_ROWS, f'more {noun}')}. --json lists them all.")
