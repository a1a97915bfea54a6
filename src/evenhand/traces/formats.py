"""Picks the reader for a source."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from evenhand.model.errors import InputError
from evenhand.model.files import reading
from evenhand.model.machines import Cluster
from evenhand.model.workload import Workload
from evenhand.traces import alibaba
from evenhand.traces.google import read_google_machines, read_google_tasks
from evenhand.traces.jobs_table import job_headings, read_jobs_table
from evenhand.traces.machines_table import MACHINE_HEADINGS, read_machines_table
from evenhand.traces.swf import read_swf, read_swf_machine
from evenhand.traces.table import TableSource, read_table


def read_workload(
    source: TableSource, resources: Collection[str], *, timed: bool = True
) -> Workload:
    if folder := _folder(source):
        return read_google_tasks(folder)
    if path := _swf(source):
        return read_swf(path, resources)
    table = read_table(source, (*job_headings(resources), *alibaba.POD_HEADINGS), "jobs")
    if alibaba.is_alibaba(table):
        return alibaba.read_pods(table, timed)
    return read_jobs_table(table, resources, timed)


def read_cluster(source: TableSource) -> Cluster:
    if _folder(source) or _swf(source):
        return read_own_cluster(source)
    table = read_table(source, (*MACHINE_HEADINGS, *alibaba.NODE_HEADINGS), "machines")
    return alibaba.read_nodes(table) if alibaba.is_alibaba(table) else read_machines_table(table)


def read_own_cluster(jobs: TableSource) -> Cluster:
    """The machines that a trace itself names."""
    if folder := _folder(jobs):
        return read_google_machines(folder)
    if path := _swf(jobs):
        return read_swf_machine(path)
    raise InputError("These jobs name no machines. Give some with --cluster machines.csv.")


def _swf(source: TableSource) -> Path | None:
    is_swf = not isinstance(source, pl.DataFrame) and str(source).lower().endswith(
        (".swf", ".swf.gz")
    )
    return Path(str(source)) if is_swf else None


def _folder(source: TableSource) -> Path | None:
    if isinstance(source, pl.DataFrame):
        return None
    path = Path(source)
    with reading(path):
        path.stat()
    return path if path.is_dir() else None
