"""Picks the reader for a source."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from evenhand.model.errors import InputError
from evenhand.model.files import reading
from evenhand.model.machines import Cluster
from evenhand.model.workload import Workload
from evenhand.traces.google import read_google_machines, read_google_tasks
from evenhand.traces.jobs_table import read_jobs_table
from evenhand.traces.machines_table import read_machines_table
from evenhand.traces.table import TableSource


def read_workload(
    source: TableSource, resources: Collection[str], *, timed: bool = True
) -> Workload:
    if folder := _folder(source):
        return read_google_tasks(folder)
    return read_jobs_table(source, resources, timed)


def read_cluster(source: TableSource) -> Cluster:
    if folder := _folder(source):
        return read_google_machines(folder)
    return read_machines_table(source)


def read_own_cluster(jobs: TableSource) -> Cluster:
    """The machines that a trace itself names."""
    if folder := _folder(jobs):
        return read_google_machines(folder)
    raise InputError("These jobs name no machines. Give some with --cluster machines.csv.")


def _folder(source: TableSource) -> Path | None:
    if isinstance(source, pl.DataFrame):
        return None
    path = Path(source)
    with reading(path):
        path.stat()
    return path if path.is_dir() else None
