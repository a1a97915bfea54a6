"""A comparison in words and figures, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evenhand.model.text import shorten
from evenhand.model.units import format_amount, format_duration
from evenhand.replay.differences import WaitChange, wait_changes
from evenhand.replay.metrics import Summary
from evenhand.replay.recorded import Distance, Fidelity
from evenhand.replay.simulation import Run
from evenhand.report.simulation import left_out
from evenhand.report.terminal import counted, percent, print_table, say

_NAMED_USERS = 3
_SMALL_GAP = 60.0


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]


def print_comparison(runs: Sequence[Run], fidelity: Fidelity | None) -> None:
    for verdict in verdicts(runs, fidelity):
        say(verdict.headline, *(f"  {line}" for line in verdict.details), "")
    print_table(*figures(runs))
    say(*caveats(runs))


def verdicts(runs: Sequence[Run], fidelity: Fidelity | None) -> list[Verdict]:
    """The run with the shortest waits, each run against the first, and how far to trust them."""
    runs = runs[:-1] if fidelity else runs
    found = [_against(runs[0], run) for run in runs[1:]]
    if len(runs) > 2:
        most = max(run.summary.jobs.finished for run in runs)
        complete = [run for run in runs if run.summary.jobs.finished == most]
        least = min(run.summary.wait.mean for run in complete)
        best = ", ".join(run.label for run in complete if run.summary.wait.mean <= least * 1.001)
        among = "" if len(complete) == len(runs) else " of the runs that finish most tasks"
        found.insert(
            0, Verdict(f"Shortest mean wait{among}: {best} ({format_duration(least)}).", [])
        )
    if not fidelity:
        return found
    near = next(each for each in fidelity.distances if each.label == fidelity.nearest)
    trust = _trust(near, fidelity)
    if near.distribution_gap <= max(near.recorded_mean_wait / 2, _SMALL_GAP):
        return [*found, trust]
    doubt = Verdict("No replay is near what was recorded, so take these changes as rough.", [])
    return [doubt, *found, trust]


def _trust(near: Distance, fidelity: Fidelity) -> Verdict:
    return Verdict(
        f"Nearest to what was recorded: {near.label}, with a mean wait of "
        f"{format_duration(near.mean_wait)} against {format_duration(near.recorded_mean_wait)}.",
        [
            f"Waits of equal rank are {format_duration(near.distribution_gap)} apart on average, "
            f"and a task's own two waits {format_duration(near.task_gap)}.",
            f"Not modelled: {'; '.join(fidelity.not_modelled)}.",
        ],
    )


def _against(first: Run, other: Run) -> Verdict:
    before, after = first.summary, other.summary
    changes = wait_changes(before, after)
    moved = [
        f"{name} {(after.utilization[name] - used) * 100:+.1f}"
        for name, used in before.utilization.items()
        if abs(after.utilization.get(name, used) - used) >= 0.0005
    ]
    more = after.jobs.finished - before.jobs.finished
    title = f"{other.label} against {first.label}"
    if not (moved or more or any(change.gain for change in changes)):
        return Verdict(f"{title}: no difference in any user's mean wait or in utilisation.", [])
    details = [
        *_added(first, other),
        f"95th percentile wait {_shift(before.wait.p95, after.wait.p95)}; "
        f"longest {_shift(before.wait.max, after.wait.max)}.",
        f"Utilisation, in points: {', '.join(moved)}." if moved else "Utilisation is the same.",
        _most("gain", [change for change in changes if change.gain > 0]),
        _most("lose", [change for change in reversed(changes) if change.gain < 0]),
        *_team_shifts(before, after),
    ]
    if more:
        details.insert(
            0,
            f"It finishes {counted(abs(more), 'task')} {'more' if more > 0 else 'fewer'}, "
            "so the waits are not of the same tasks.",
        )
    return Verdict(f"{title}: mean wait {_shift(before.wait.mean, after.wait.mean)}.", details)


def _added(first: Run, other: Run) -> Iterator[str]:
    before, after, sized = first.summary, other.summary, first._setup.cluster.in_bytes
    more: dict[str, float] = {"machines": after.machines - before.machines}
    more |= {name: after.capacity.get(name, 0) - n for name, n in before.capacity.items()}
    parts = [
        f"{'+' if n > 0 else '-'}{format_amount(abs(n), name in sized)} {name}"
        for name, n in more.items()
        if n
    ]
    if parts:
        yield f"It has {', '.join(parts)}."


def _team_shifts(before: Summary, after: Summary) -> Iterator[str]:
    was = {each.team: each.wait.mean for each in before.teams}
    waits = [(t.team, was[t.team], t.wait.mean) for t in after.teams if t.team in was]
    for team, old, new in sorted(waits, key=lambda each: -abs(each[2] - each[1]))[:_NAMED_USERS]:
        if old != new:
            yield f"Team {shorten(team, 24)}: mean wait {_shift(old, new)}."


def _shift(before: float, after: float) -> str:
    if before == after:
        return f"stays {format_duration(before)}"
    ratio = after / before if before else 0
    size = "" if not before else f" ({ratio:.1f} times)" if ratio >= 3 else f" ({ratio - 1:+.1%})"
    verb = "rises" if after > before else "falls"
    if format_duration(before) == format_duration(after):
        return f"{verb} by {format_duration(abs(after - before))} to {format_duration(after)}{size}"
    return f"{verb} from {format_duration(before)} to {format_duration(after)}{size}"


def _most(verb: str, changes: Sequence[WaitChange]) -> str:
    if not changes:
        return f"Nobody {verb}s."
    named = ", ".join(
        f"{shorten(change.user, 16)} ({format_duration(abs(change.gain))})"
        for change in changes[:_NAMED_USERS]
    )
    if len(changes) == 1:
        return f"1 user {verb}s in mean wait: {named}."
    return f"{counted(len(changes), 'user')} {verb} in mean wait, most of all {named}."


def figures(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    """The headings and rows of the table of runs."""
    resources = resources_of(runs)
    headings = ["run", ">finished", ">mean wait", ">p95 wait", ">longest", ">slowdown"]
    return (
        [*headings, *(f">{name} used" for name in resources)],
        [[run.label, *_figures(run.summary, resources)] for run in runs],
    )


def resources_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.summary.utilization))


def _figures(summary: Summary, resources: Sequence[str]) -> list[str]:
    wait, used = summary.wait, summary.utilization
    return [
        f"{summary.jobs.finished:,}",
        *map(format_duration, (wait.mean, wait.p95, wait.max)),
        f"{summary.bounded_slowdown.mean:,.2f}",
        *(percent(used[name]) if name in used else "-" for name in resources),
    ]


def caveats(runs: Sequence[Run]) -> list[str]:
    """What did not run to its end: once if it is so in all runs, and otherwise run by run."""
    lines = [left_out(run.summary) for run in runs]
    shared = [line for line in lines[0] if all(line in others for others in lines)]
    return shared + [
        f"{run.label}: {line}"
        for run, own in zip(runs, lines, strict=True)
        for line in own
        if line not in shared
    ]
