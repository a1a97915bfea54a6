"""The charts of `compare --report`. Their size does not grow with the number of tasks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenhand.model.text import shorten
from evenhand.model.units import format_duration
from evenhand.replay.differences import wait_changes
from evenhand.replay.metrics import task_times
from evenhand.replay.recorded import Fidelity
from evenhand.replay.simulation import Run
from evenhand.replay.timeline import Timeline
from evenhand.report.comparison import caveats, figures, resources_of, verdicts
from evenhand.report.page import (
    Chart,
    Section,
    axis,
    bars,
    colour,
    line,
    plain,
    time_unit,
    write_page,
)

_STEPS = 300
_USERS_AS_LINES = 8
_USERS_AS_BARS = 20
_USERS_LISTED = 1000
_SMALLEST_SIZE = -8
_GAIN, _LOSS = colour(2), colour(5)


def write_comparison_page(
    runs: Sequence[Run], fidelity: Fidelity | None, command: str, path: Path
) -> None:
    sections = [_gains(runs[:-1] if fidelity else runs), _waits(runs), *_over_time(runs)]
    write_page(
        "comparison.html",
        path,
        [section for section in sections if section.charts],
        source=Path(runs[0]._setup.workload.source).name,
        first=runs[0].summary,
        verdicts=verdicts(runs, fidelity),
        figures_table=figures(runs),
        caveats=caveats(runs),
        users_table=_users_table(runs),
        command=command,
    )


def _gains(runs: Sequence[Run]) -> Section:
    charts, of_runs = [], [wait_changes(runs[0].summary, run.summary) for run in runs[1:]]
    # One scale for all, since the question is which change helps more.
    gains = [0.0, *(change.gain for changes in of_runs for change in changes)]
    unit, seconds = time_unit(max(map(abs, gains)))
    scale = [1.05 * min(gains) / seconds, 1.05 * max(gains) / seconds]
    for run, changes in zip(runs[1:], of_runs, strict=True):
        if len(changes) > _USERS_LISTED:
            changes = changes[: _USERS_LISTED // 2] + changes[-_USERS_LISTED // 2 :]
        users = [change.user for change in changes]
        trace = bars(run.label, 0, users, (change.gain / seconds for change in changes))
        trace["marker"] = {"color": [_GAIN if change.gain > 0 else _LOSS for change in changes]}
        charts.append(
            Chart(
                f"{run.label} against {runs[0].label}",
                [trace],
                _user_axis(users),
                axis(f"mean wait saved, {unit}", range=scale),
                {"showlegend": False, "bargap": 0.2 if len(users) <= _USERS_AS_BARS else 0},
            )
        )
    note = (
        "One bar for each user, from the largest gain to the largest loss. Point at one to name it."
    )
    return Section("Who gains and who loses", note, charts)


def _user_axis(users: Sequence[str]) -> dict[str, Any]:
    if len(users) > _USERS_AS_BARS:
        return axis(f"{len(users):,} users", type="category", showticklabels=False, showgrid=False)
    return axis(
        "",
        type="category",
        tickvals=[plain(user) for user in users],
        ticktext=[plain(shorten(user, 14)) for user in users],
    )


def _waits(runs: Sequence[Run]) -> Section:
    by_user = [{u.user: u.wait.mean for u in run.summary.users if u.finished} for run in runs]
    by_size = [_wait_by_size(run, runs[0]) for run in runs]
    busiest = sorted(runs[0].summary.users, key=lambda user: -user.tasks)[:_USERS_AS_BARS]
    users = [user.user for user in busiest]
    sizes = sorted({size for waits in by_size for size in waits})
    size_names = [f"1/{2**-size}" if size < 0 else str(2**size) for size in sizes]

    def chart(
        title: str, keys: Sequence[Any], names: list[str], waits: list[dict[Any, float]], x: Any
    ) -> Chart:
        unit, seconds = time_unit(max((w.get(k, 0) for w in waits for k in keys), default=0))
        traces = [
            bars(run.label, index, names, (own[k] / seconds if k in own else None for k in keys))
            for index, (run, own) in enumerate(zip(runs, waits, strict=True))
        ]
        return Chart(title, traces, x, axis(f"mean wait, {unit}"))

    whom = (
        "user" if len(users) == len(runs[0].summary.users) else f"user (the {len(users)} busiest)"
    )
    size_axis = axis("up to this fraction of the largest machine", type="category")
    return Section(
        "Waits",
        "A job's size is its largest need, against the most of that resource on any one machine.",
        [
            chart(f"By {whom}", users, users, by_user, _user_axis(users)),
            chart("By job size", sizes, size_names, by_size, size_axis),
        ],
    )


def _wait_by_size(run: Run, first: Run) -> dict[int, float]:
    """The mean wait for each power of two. The first run's machines set the sizes for all."""
    times = task_times(run._setup.workload, run._replayed)
    tasks = run._setup.workload.tasks[times["row"]]
    machines = first._setup.cluster.machines
    fractions = [
        tasks[name] / max(machine.capacity[name] for machine in machines)
        for name in first.summary.capacity
        if name in tasks.columns
    ]
    size = pl.max_horizontal(*fractions, 2.0**_SMALLEST_SIZE).log(2).round(9).ceil().cast(pl.Int64)
    return dict(times.group_by(size.alias("size")).agg(pl.col("wait").mean()).iter_rows())


def _over_time(runs: Sequence[Run]) -> list[Section]:
    window = runs[0].summary.window
    last = max(window.end, *(run.summary.last_end for run in runs))
    # One run's long tail must not squeeze the part where they can be compared.
    span = min(last - window.start, 3 * (window.end - window.start)) or 1.0
    edges = window.start + np.linspace(0, span, _STEPS + 1)
    unit, seconds = time_unit(span)
    times = (edges[:-1] + span / _STEPS / 2 - window.start) / seconds
    end = (window.end - window.start) / seconds
    marker = {"x0": end, "x1": end, "y0": 0, "y1": 1, "yref": "paper"}
    layout = {"shapes": [{"type": "line", "line": {"dash": "dot", "width": 1}, **marker}]}

    def chart(title: str, series: Sequence[tuple[str, Any]], y: dict[str, Any]) -> Chart:
        traces = [line(name, n, times, ys) for n, (name, ys) in enumerate(series) if ys is not None]
        # Runs often coincide, and the first would be hidden under the others.
        if series[0][0] == runs[0].label:
            traces[0]["line"]["width"] = 3.5
        return Chart(title, traces, axis(f"{unit} from the first submission"), y, layout)

    leaders = sorted(runs[0].summary.users, key=lambda user: -user.share)[:_USERS_AS_LINES]
    used, queues, shares = [], [], []
    for run in runs:
        timeline = Timeline(run._setup, run._replayed, edges)
        used.append((run.label, timeline.utilization()))
        queues.append((run.label, timeline.queue_length()))
        shares.append([(shorten(u.user, 14), timeline.dominant_share(u.user)) for u in leaders])
    highest = max(float(ys.max()) for series in shares for _, ys in series) or 1.0
    share_axis = axis("dominant share", tickformat=".0%", range=[0, 1.05 * highest])
    used_axis = axis("in use", tickformat=".0%", range=[0, 1.03])
    return [
        Section(
            "Utilisation and the queue",
            "The dotted line is where the workload would end if nothing waited. "
            "The table's utilisation is taken up to there.",
            [
                *(
                    chart(name, [(label, own.get(name)) for label, own in used], used_axis)
                    for name in resources_of(runs)
                ),
                chart("Queue length", queues, axis("tasks waiting", rangemode="tozero")),
            ],
        ),
        Section(
            "Dominant shares",
            f"The largest fraction of any one resource that a user holds, for up to "
            f"{_USERS_AS_LINES} users who hold most in the first run.",
            [chart(run.label, own, share_axis) for run, own in zip(runs, shares, strict=True)],
        ),
    ]


def _users_table(runs: Sequence[Run]) -> tuple[list[str], list[list[str]]]:
    waits = [
        {user.user: format_duration(user.wait.mean) for user in run.summary.users if user.finished}
        for run in runs
    ]
    users = sorted(runs[0].summary.users, key=lambda user: -user.tasks)[:_USERS_LISTED]
    return (
        ["user", ">tasks", *(f">{run.label}" for run in runs)],
        [[u.user, f"{u.tasks:,}", *(own.get(u.user, "-") for own in waits)] for u in users],
    )
