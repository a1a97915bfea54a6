"""jobs.csv, and the same table in Parquet or in memory."""

from collections.abc import Collection

import numpy as np
import polars as pl

from evenhand.model import limits
from evenhand.model.errors import InputError, suggest
from evenhand.model.machines import CPU, GPU, MEMORY
from evenhand.model.notices import notice
from evenhand.model.workload import Workload
from evenhand.traces.cells import Cells
from evenhand.traces.table import Table

_REQUIRED = ("user", "submit", "duration")
_TEXT = ("job", "user", "team", "gpu_model")
JOB_COLUMNS = (
    *_REQUIRED,
    "job",
    "task",
    "count",
    "team",
    "time_limit",
    "gpu_model",
    "nodes",
    "start",
)


def job_headings(resources: Collection[str]) -> tuple[str, ...]:
    return (*_REQUIRED, CPU, MEMORY, GPU, *JOB_COLUMNS, *resources)


def read_jobs_table(table: Table, resources: Collection[str], timed: bool) -> Workload:
    """Unless `timed`, `submit` and `duration` may be left out."""
    table.require(*(_REQUIRED if timed else ["user"]))
    if not len(table):
        raise InputError(f"{table.source}: there are no jobs below the header. Add a row.")
    cells = Cells(table, _TEXT)
    nodes = cells.counts("nodes")
    table.refuse(nodes == 0, "nodes", "a job needs a machine. Write 1 or more.")
    counts = cells.counts("count") * nodes
    limits.TASKS.check(float(counts.sum()), table.source)
    limits.USERS.check(table.column("user").n_unique(), table.source)
    amounts = {name: cells.amounts(name) for name in _resource_columns(table, resources)}
    if GPU in amounts:
        gpus = amounts[GPU][0]
        message = "{} is neither whole devices nor a share of one. Round it."
        table.refuse((gpus > 1) & (gpus % 1 != 0), GPU, message)
    (submit,), dated = cells.times("submit")
    epoch = submit.sort(nulls_last=True)[0] if dated else None
    row_numbers = pl.int_range(1, len(table) + 1, eager=True).cast(pl.String)
    jobs = pl.DataFrame(
        {
            "job": cells.names("job").fill_null(row_numbers),
            "user": cells.owners("user"),
            "submit": submit if epoch is None else (submit - epoch).round(6),
            "duration": cells.durations("duration"),
            "time_limit": cells.durations("time_limit").replace(0, None),
            "team": cells.owners("team"),
            "gpu_model": cells.names("gpu_model"),
            "nodes": nodes.cast(pl.Int64, strict=False),
            **{name: values for name, (values, _) in amounts.items()},
        }
    )
    tasks = jobs[repeated_rows(counts)].with_columns(task=pl.int_range(pl.len()).over("job"))
    in_bytes = frozenset(name for name, (_, sized) in amounts.items() if sized)
    return Workload(tasks, table.source, in_bytes, epoch=epoch)


def repeated_rows(counts: pl.Series) -> pl.Series:
    """Each row's number, as many times as its count."""
    return pl.Series(np.repeat(np.arange(len(counts)), counts.cast(pl.Int64).to_numpy()))


def _resource_columns(table: Table, resources: Collection[str]) -> list[str]:
    others = [name for name in table.cells.columns if name not in JOB_COLUMNS]
    found = [name for name in others if name in resources]
    if not found:
        fix = suggest(others[0], resources) if others else f"Add one of: {', '.join(resources)}."
        named = f" ({', '.join(others)} is not one)" if others else ""
        raise InputError(f"{table.source}: no column is a resource of the machines{named}. {fix}")
    for name in others:
        if name not in found:
            notice(
                f"{table.source}: ignored the column {name!r}, "
                f"which is not a resource of the machines ({', '.join(resources)})."
            )
    return found
