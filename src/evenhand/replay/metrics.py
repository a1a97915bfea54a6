"""What a replay measured, overall and for each user."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from evenhand.model.machines import Cluster
from evenhand.model.units import Seconds
from evenhand.model.workload import Workload
from evenhand.replay.driver import Replayed

# Keeps a short wait for a very short task from dominating the mean slowdown.
_SHORTEST_RUN = 10.0


@dataclass(frozen=True)
class TaskCounts:
    read: int
    finished: int
    unplaceable: int
    skipped: dict[str, int]


@dataclass(frozen=True)
class Spread:
    mean: float
    p50: float
    p95: float
    max: float


@dataclass(frozen=True)
class Window:
    """From the first submission to when the workload would end if nothing waited."""

    start: Seconds
    end: Seconds


@dataclass(frozen=True)
class UserSummary:
    user: str
    tasks: int
    finished: int
    wait: Spread
    bounded_slowdown: Spread
    dominant_resource: str | None
    share: float
    """The mean fraction of that resource that the user held during the window."""
    resource_seconds: dict[str, float]


@dataclass(frozen=True)
class Summary:
    policy: str
    jobs: TaskCounts
    machines: int
    capacity: dict[str, float]
    window: Window
    last_end: Seconds
    utilization: dict[str, float]
    wait: Spread
    bounded_slowdown: Spread
    users: list[UserSummary]


def summarize(workload: Workload, cluster: Cluster, policy: str, replayed: Replayed) -> Summary:
    tasks, runs = workload.tasks, replayed.runs
    window = window_of(workload)
    totals = {name: total for name, total in cluster.totals.items() if total}
    ran = tasks[runs["row"]]
    wait, length = runs["start"] - ran["submit"], runs["end"] - runs["start"]
    inside = runs["end"].clip(None, window.end) - runs["start"].clip(None, window.end)
    times = pl.DataFrame(
        {
            "user": ran["user"],
            "wait": wait,
            "slowdown": ((wait + length) / length.clip(_SHORTEST_RUN)).clip(1),
        }
    )
    span = (window.end - window.start) or 1.0
    used = _by_user(ran["user"], {name: ran[name] * length for name in totals})
    held = _by_user(ran["user"], {n: ran[n] * inside / (span * totals[n]) for n in totals})
    overall = times.select(_spread("wait"), _spread("slowdown")).row(0)
    spreads = times.group_by("user").agg(pl.len(), _spread("wait"), _spread("slowdown"))
    by_user = {user: rest for user, *rest in spreads.iter_rows()}
    users = []
    for user, count in sorted(tasks["user"].value_counts().iter_rows()):
        finished, waits, slowdowns = by_user.get(user, (0, {}, {}))
        shares = held.get(user, {})
        dominant = max(shares, key=shares.__getitem__) if any(shares.values()) else None
        users.append(
            UserSummary(
                user,
                count,
                finished,
                _filled(waits, 0.0),
                _filled(slowdowns, 1.0),
                dominant,
                round(shares[dominant], 9) if dominant else 0.0,
                {name: round(used.get(user, {}).get(name, 0.0), 6) for name in totals},
            )
        )
    return Summary(
        policy,
        TaskCounts(tasks.height, runs.height, replayed.unplaceable, dict(workload.skipped)),
        len(cluster.machines),
        {name: round(total, 9) for name, total in totals.items()},
        window,
        round(runs.select(pl.col("end").max()).item() or window.start, 6),
        {name: round(math.fsum(each[name] for each in held.values()), 9) for name in totals},
        _filled(overall[0], 0.0),
        _filled(overall[1], 1.0),
        users,
    )


def window_of(workload: Workload) -> Window:
    submit = pl.col("submit")
    start, end = workload.tasks.select(submit.min(), end=(submit + pl.col("duration")).max()).row(0)
    return Window(start, end)


def _by_user(users: pl.Series, columns: dict[str, pl.Series]) -> dict[str, dict[str, float]]:
    # NumPy adds in one fixed order, so the sums do not depend on how many threads there are.
    distinct = users.unique().sort()
    codes = users.cast(pl.Enum(distinct)).to_physical().to_numpy()
    sums = {name: np.bincount(codes, values.to_numpy()) for name, values in columns.items()}
    return {
        user: {name: float(each[code]) for name, each in sums.items()}
        for code, user in enumerate(distinct)
    }


def _spread(name: str) -> pl.Expr:
    values = pl.col(name)
    return pl.struct(
        mean=values.mean(),
        p50=values.quantile(0.5, "linear"),
        p95=values.quantile(0.95, "linear"),
        max=values.max(),
    ).alias(name)


def _filled(figures: dict[str, float | None], otherwise: float) -> Spread:
    keys = ("mean", "p50", "p95", "max")
    return Spread(*(round(figures.get(key) or otherwise, 6) for key in keys))
