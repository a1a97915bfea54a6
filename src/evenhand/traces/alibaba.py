"""The pod and node lists of the Alibaba GPU trace of 2023."""

from dataclasses import replace

import polars as pl

from evenhand.model.machines import CPU, GPU, MEMORY, Cluster
from evenhand.model.workload import Workload
from evenhand.traces.cells import Cells
from evenhand.traces.machines_table import read_machines_table
from evenhand.traces.table import Table

_AMOUNTS = ("cpu_milli", "memory_mib")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")
POD_HEADINGS = (*_AMOUNTS, "num_gpu", "gpu_milli", "gpu_spec", *_TIMES)
NODE_HEADINGS = (*_AMOUNTS, "sn")


def is_alibaba(table: Table) -> bool:
    return all(name in table for name in _AMOUNTS)


def read_pods(table: Table, timed: bool) -> Workload:
    """The trace names no users, so all pods belong to one."""
    table.require("name", *_AMOUNTS, "num_gpu", "gpu_milli")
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
            "duration": deleted - scheduled,
            "gpu_model": cells.names("gpu_spec"),
            CPU: cells.numbers("cpu_milli") / 1000,
            MEMORY: cells.numbers("memory_mib") * 2**20,
            GPU: (cells.numbers("gpu_milli") / 1000).zip_with(devices == 1, devices),
        }
    ).with_columns(user=pl.lit("everyone"), task=pl.int_range(pl.len()).over("job"))
    workload = Workload(pods, table.source, frozenset({MEMORY}))
    if not timed:
        return workload
    return workload.keep(workload.tasks["duration"].is_not_null(), "never ran")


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
    return read_machines_table(replace(table, cells=pl.DataFrame(cells), units={MEMORY: "mib"}))
