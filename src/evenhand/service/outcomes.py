"""What becomes of a task once every run of its attempt has ended."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from evenhand.backends.contract import Exit
from evenhand.service.store.records import Task

Outcome = Literal["done", "failed", "cancelled", "evicted", "retry"]


def outcome_of(task: Task, exits: Sequence[Exit]) -> tuple[Outcome, Exit]:
    """A gang takes the exit of the member that failed first by itself."""
    cause = min(exits, key=lambda each: (not each.failed, each.was_stopped, each.ended))
    exit = replace(
        cause,
        ended=max(each.ended for each in exits),
        cpu_seconds=max((e.cpu_seconds for e in exits if e.cpu_seconds is not None), default=None),
        peak_memory=max((e.peak_memory for e in exits if e.peak_memory is not None), default=None),
    )
    asked, was_stopped = task.job.reason, any(each.was_stopped for each in exits)
    if asked == "cancelling" and (was_stopped or exit.reason == "lost"):
        return "cancelled", replace(exit, reason=None)
    if asked == "evicting" and was_stopped:
        return "evicted", exit
    if exit.was_stopped:
        exit = replace(exit, reason="lost", detail="It was ended from outside, as in a shutdown.")
    if not exit.failed:
        return "done", exit
    may_retry = task.failures < task.job.retries and asked != "cancelling"
    return "retry" if may_retry else "failed", exit
