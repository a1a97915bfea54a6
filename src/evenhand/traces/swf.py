"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Collection
from pathlib import Path

import polars as pl

from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.model.files import read_text
from evenhand.model.machines import CPU, MEMORY, Cluster, Machine
from evenhand.model.workload import Workload

_FIELD_COUNT = 18
_FIELDS = {
    "job": 0,
    "submit": 1,
    "duration": 3,
    "allocated": 4,
    "requested": 7,
    "time_limit": 8,
    "kilobytes": 9,
    "user": 11,
}


def read_swf(path: Path, resources: Collection[str]) -> Workload:
    text = read_text(path)
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", 1)
    rows = lines.filter(~pl.col("text").str.contains(r"^\s*(;|$)"))
    limits.TASKS.check(rows.height, str(path))
    if rows.is_empty():
        raise InputError(f"{path}: there are no jobs, only comments. Give a whole SWF log.")
    whole = rf"^\s*(?:-?[0-9]{{1,11}}(?:\.[0-9]*)?(?:\s+|$)){{{_FIELD_COUNT}}}$"
    for line in rows.filter(~pl.col("text").str.contains(whole))["line"].head(1):
        raise InputError(f"{path}, line {line}: an SWF record is 18 numbers. Mend it or remove it.")
    before = r"^\s*(?:\S+\s+){%d}(\S+)"
    fields = rows.select(
        pl.col("text").str.extract(before % index).cast(pl.Float64).replace(-1, None).alias(name)
        for name, index in _FIELDS.items()
    )
    cpu = pl.coalesce(pl.col("allocated").replace(0, None), "requested").fill_null(0)
    memory = {MEMORY: pl.col("kilobytes").fill_null(0) * 1024 * cpu} if MEMORY in resources else {}
    tasks = fields.select(
        pl.col("job", "user").cast(pl.Int64).cast(pl.String).fill_null("unknown"),
        "submit",
        "duration",
        pl.when(pl.col("time_limit") > 0).then("time_limit"),
        cpu.alias(CPU),
        **memory,
    ).with_columns(task=pl.int_range(pl.len()).over("job"))
    start = _header(text, "UnixStartTime")
    workload = Workload(tasks, str(path), frozenset(memory), epoch=start)
    timed = (workload.tasks["submit"] >= 0) & (workload.tasks["duration"] >= 0)
    if not timed.any():
        raise InputError(f"{path}: no job has a submission time and a run time. Give another log.")
    return workload.keep(timed.fill_null(False), "never ran")


def read_swf_machine(path: Path) -> Cluster:
    """Jobs in these logs span nodes, so the processors are pooled in one machine."""
    text = read_text(path)
    processors = _header(text, "MaxProcs") or _header(text, "MaxNodes")
    if not processors:
        raise InputError(f"{path}: the header has no MaxProcs. Give the machines with --cluster.")
    return Cluster((Machine("pool", {CPU: processors}),), str(path))


def _header(text: str, key: str) -> float | None:
    match = re.search(rf"^;\s*{key}:\s*(\d+)", text, re.MULTILINE | re.IGNORECASE)
    return float(match[1]) if match else None
