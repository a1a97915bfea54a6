"""One job's ending, use and output, in words and fractions."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evenhand.model.resource_names import CPU, MEMORY
from evenhand.model.units import format_amount, format_duration
from evenhand.protocol.messages import Job
from evenhand.report.dashboard.content import JobRow

_CONTROLS = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\0-\x08\x0b-\x1f\x7f]"
)
_REASONS = {
    "timeout": "It reached its time limit.",
    "oom": "It ran out of memory.",
    "lost": "Its machine was lost.",
    "start": "It could not be started.",
    "dependency": "A job that it waited for did not end as it needed.",
    "evicted": "It had to give way to another job.",
    "prolog": "The admin's prolog failed.",
}


class Use(NamedTuple):
    what: str
    fraction: float | None
    text: str


def ending(job: Job) -> str:
    if job.state == "done":
        return "It ended well."
    usual = "It was cancelled." if job.state == "cancelled" else f"It exited with {job.exit_code}."
    return _REASONS.get(job.reason or "", usual)


def uses(job: Job, gpu_use: tuple[float, float] | None, now: float) -> Iterator[Use]:
    if job.started is None or job.state == "waiting":
        return
    ran, limit = max((job.ended or now) - job.started, 0), job.time_limit
    of_limit = f"of {format_duration(limit)}" if limit else "with no limit"
    yield Use("time", limit and ran / limit, f"{format_duration(ran)} {of_limit}")
    if job.cpu_seconds is not None and (cpus := job.resources.get(CPU, 0) * job.nodes):
        busy = job.cpu_seconds / max(ran, 1)
        yield Use(CPU, busy / cpus, f"{busy:.2f} of {cpus:g} busy on average")
    if job.peak_memory:
        asked = job.resources.get(MEMORY)
        of_asked = f" of {format_amount(asked, True)}" if asked else ""
        peak = format_amount(job.peak_memory, True)
        yield Use(MEMORY, asked and job.peak_memory / asked, f"at most {peak}{of_asked}")
    if gpu_use:
        busy = 1 - gpu_use[1] / gpu_use[0]
        yield Use("gpu", busy, f"busy for {busy:.0%} of the time")


def last_lines(output: bytes, most: int) -> str:
    """The last lines as a terminal shows them: no colours, and progress bars in their end state."""
    lines = output.decode(errors="replace").rstrip().split("\n")[-most:]
    return "\n".join(_CONTROLS.sub("", line.rstrip("\r").rpartition("\r")[2]) for line in lines)


def rows_of(tasks: Iterable[Job]) -> list[JobRow]:
    return [JobRow(task.id, task, task.ended) for task in tasks]
