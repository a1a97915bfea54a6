"""Cutting a workload to a window, and making it busier or quieter."""

import math
from dataclasses import replace

import polars as pl

from evenhand.model.errors import InputError
from evenhand.model.limits import MOST_SECONDS
from evenhand.model.units import Seconds
from evenhand.model.workload import Workload


def cut(workload: Workload, start: Seconds, end: Seconds) -> Workload:
    """The tasks submitted at or after `start` and before `end`."""
    submit = workload.tasks["submit"]
    inside = submit.is_between(start, end, closed="left")
    if not inside.any():
        raise InputError(
            f"{workload.source}: no job is submitted between --from and --until. Submissions run "
            f"from {submit[0]:,.0f} to {submit[-1]:,.0f} seconds; choose times in that range."
        )
    return workload.keep(inside, "submitted outside the window")


def scale_load(workload: Workload, load: float) -> Workload:
    """The same tasks, arriving `load` times as fast from the first submission on."""
    first, last = workload.tasks["submit"][0], workload.tasks["submit"][-1]
    if not 0 < load < math.inf or (last - first) / load > MOST_SECONDS:
        raise InputError(f"--load {load:g} is out of range. Give a factor such as 0.8 or 1.3.")
    if load == 1:
        return workload
    submit = (first + (pl.col("submit") - first) / load).round(6).alias("submit")
    return replace(workload, tasks=workload.tasks.with_columns(submit))
