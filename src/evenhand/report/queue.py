"""The queue as a table. It imports little, so that `queue` starts quickly."""

import math
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from evenhand.model.resource_names import MEMORY
from evenhand.model.text import shorten
from evenhand.model.units import describe_amounts, format_duration
from evenhand.report.terminal import Table

if TYPE_CHECKING:
    from evenhand.model.explanation import Forecast
    from evenhand.protocol.messages import Job, TaskGroup

_UNITS = (86400, "d"), (3600, "h"), (60, "m")


def job_table(jobs: Iterable["Job"], alike: Mapping[str, int]) -> Table:
    now = time.time()
    times = ">waited", ">ran", "starts"
    return ("id", "user", "name", "state", "asks for", *times, "machine", "command"), [
        (
            job.id + (f" and {alike[job.id] - 1:,} more" if job.id in alike else ""),
            job.user,
            shorten(job.name, 32),
            outcome(job),
            f"{job.nodes} x " * (job.nodes > 1)
            + amounts(job.resources)
            + " (preemptible)" * job.preemptible,
            format_duration((job.started or job.ended or now) - job.submitted),
            format_duration((job.ended or now) - job.started) if job.started else "",
            starts(job.forecast, now) if job.forecast else "",
            ",".join(job.machines),
            shorten(shlex.join(job.command), 48),
        )
        for job in jobs
    ]


def starts(forecast: "Forecast", now: float) -> str:
    if forecast.earliest is None or forecast.latest is None:
        return "when idle" if forecast.basis == "spare" else "unknown"
    earliest, latest = (_roughly(each - now) for each in (forecast.earliest, forecast.latest))
    return f"within {latest}" if forecast.basis == "promise" else f"in {earliest} to {latest}"


def _roughly(seconds: float) -> str:
    """Rounded up, in one unit."""
    unit, name = next(each for each in _UNITS if seconds >= 2 * each[0] or each is _UNITS[-1])
    return f"{math.ceil(max(seconds, 0) / unit)}{name}"


def outcome(job: "Job | TaskGroup") -> str:
    if job.reason:
        return f"{job.state} ({job.reason})"
    return f"failed (exit {job.exit_code})" if job.state == "failed" else job.state


def amounts(values: Mapping[str, float]) -> str:
    return describe_amounts(values, frozenset({MEMORY}))
