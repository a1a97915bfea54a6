"""The pod and node lists of the Alibaba GPU trace of 2023."""

from dataclasses import replace

import polars as pl

from evenhand.model.machines import CPU, GPU, MEMORY, Cluster
from evenhand.traces.cells import Cells
from evenhand.traces.machines_table import read_machines_table
from evenhand.traces.recording import SKIP, Recording
from evenhand.traces.table import Table

_AMOUNTS = ("cpu_milli", "memory_mib")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")
POD_HEADINGS = (*_AMOUNTS, "num_gpu", "gpu_milli", "gpu_spec", *_TIMES)
NODE_HEADINGS = (*_AMOUNTS, "sn")


def is_alibaba(table: Table) -> bool:
    return all(name in table for name in _AMOUNTS)


def read_pods(table: Table, timed: bool) -> Recording:
    """The trace names no users, so all pods belong to one."""
    table.require("name", *_AMOUNTS, "num_gpu", "gpu_milli")
    table.refuse_sums("name")
    if timed:
        table.require("creation_time", "deletion_time")
    cells = Cells(table, ("name", "gpu_spec"))
    created, scheduled, deleted = map(cells.durations, _TIMES)
    table.refuse(deleted < scheduled, "deletion_time", "{} is before the pod ran. Correct it.")
    devices = cells.counts("num_gpu")
    pods = pl.DataFrame(
        {
            "job": cells.names("name"),
            "submit": created,
            "start": scheduled,
            "duration": deleted - scheduled,
            "gpu_model": cells.names("gpu_spec"),
            CPU: cells.numbers("cpu_milli") / 1000,
            MEMORY: cells.numbers("memory_mib") * 2**20,
            GPU: (cells.numbers("gpu_milli") / 1000).zip_with(devices == 1, devices),
        }
    ).with_columns(user=pl.lit("everyone"))
    if timed:
        never_ran = pl.when(pl.col("duration").is_null()).then(pl.lit("never ran"))
        pods = pods.with_columns(never_ran.alias(SKIP))
    return Recording("Alibaba 2023 pods", table.source, pods, frozenset({MEMORY}))


def read_nodes(table: Table) -> Cluster:
    table.require("sn", *_AMOUNTS)
    cpus = Cells(table, ("sn", "model")).numbers("cpu_milli") / 1000
    cells = {
        "machine": table.column("sn"),
        CPU: cpus.cast(pl.String),
        MEMORY: table.column("memory_mib"),
        GPU: table.column(GPU),
        "gpu_model": table.column("model"),
    }
    cluster = read_machines_table(replace(table, cells=pl.DataFrame(cells), units={MEMORY: "mib"}))
    return replace(cluster, format="Alibaba 2023 nodes")
