"""Picks the reader for a source, by its content where its name does not tell.

A server reads its machines here, so a reader that needs Polars is imported only once it is picked.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from evenhand.model.errors import InputError
from evenhand.model.machines import Cluster
from evenhand.model.notices import notice
from evenhand.traces.alibaba.nodes import NODE_HEADINGS, is_alibaba, read_nodes
from evenhand.traces.json_files import load_json
from evenhand.traces.kubernetes import read_kubernetes_nodes
from evenhand.traces.layout import Layout
from evenhand.traces.machines_table import MACHINE_HEADINGS, read_machines_table
from evenhand.traces.slurm import nodes, parsable
from evenhand.traces.sources import Source
from evenhand.traces.table import ListTable

if TYPE_CHECKING:
    from evenhand.model.workload import Workload
    from evenhand.traces.frame_table import FrameTable, TableSource
    from evenhand.traces.recording import Recording

_MACHINE_HEADINGS = (*MACHINE_HEADINGS, *NODE_HEADINGS)


def read_recording(
    given: TableSource,
    resources: Collection[str] | None = None,
    layout: Layout | None = None,
    *,
    timed: bool = True,
) -> Recording:
    """`resources` are those of the machines, if these are known."""
    source = Source(given, "jobs", layout)
    found = _read_export(source) or _jobs(
        _frame_table(source, _job_headings(resources)), resources, timed
    )
    if isinstance(found, Cluster):
        raise InputError(f"{source.name} lists machines, not jobs. Give it as --cluster.")
    return found


def read_workload(
    given: TableSource, resources: Collection[str], *, timed: bool = True
) -> Workload:
    return read_recording(given, resources, timed=timed).workload()


def read_cluster(given: TableSource, layout: Layout | None = None) -> Cluster:
    source = Source(given, "machines", layout and layout.for_machines())
    if source.path and source.is_folder:
        from evenhand.traces.google import read_google_machines

        return read_google_machines(source.path)
    found = _read_export(source) or _machines(_list_table(source, _MACHINE_HEADINGS))
    cluster = found if isinstance(found, Cluster) else found.own_cluster()
    for reason, count in cluster.skipped.items():
        notice(f"{source.name}: left out {count:,} of its nodes ({reason}).")
    return cluster


def read_either(given: TableSource, layout: Layout) -> Recording | Cluster:
    source = Source(given, "jobs or machines", layout)
    if found := _read_export(source):
        return found
    table = _frame_table(source, (*_job_headings(None), *_MACHINE_HEADINGS))
    if "user" not in table and ("machine" in table or "sn" in table):
        return _machines(table.in_lists())
    return _jobs(table, None, "submit" in table or "creation_time" in table)


def _read_export(source: Source) -> Recording | Cluster | None:
    """What is in any format but a table."""
    found: Recording | Cluster
    if source.path and source.is_folder:
        from evenhand.traces.google import read_google_tasks

        found = read_google_tasks(source.path)
    elif source.suffix == ".swf":
        from evenhand.traces.swf import read_swf

        found = read_swf(source.text, source.name)
    elif re.match(r"\s*\{", source.text):
        found = _read_json(source)
    elif nodes.lists_nodes(source.text):
        found = nodes.read_node_text(source.text, Path(source.name))
    else:
        return None
    if source.holds != "machines":
        source.layout.refuse_if_unused(source.name)
    return found


def _read_json(source: Source) -> Recording | Cluster:
    content = load_json(source.text, source.name) or {}
    if "jobs" in content:
        from evenhand.traces.slurm.sacct_json import read_sacct_json

        return read_sacct_json(content, source.name)
    if "nodes" in content or "sinfo" in content:
        return nodes.read_node_json(content, source.name)
    if "items" in content or content.get("kind") == "Node":
        return read_kubernetes_nodes(content, source.name)
    raise InputError(
        f"{source.name} is JSON, but not that of sacct, sinfo or kubectl get nodes. "
        "Save it as a table."
    )


def _frame_table(source: Source, known: Collection[str]) -> FrameTable:
    from evenhand.traces.frame_table import FrameTable

    return FrameTable.read(source, known)


def _list_table(source: Source, known: Collection[str]) -> ListTable:
    if source.is_frame:
        return _frame_table(source, known).in_lists()
    return ListTable.of_rows(*source.rows(known))


def _job_headings(resources: Collection[str] | None) -> tuple[str, ...]:
    from evenhand.traces.alibaba.pods import POD_HEADINGS
    from evenhand.traces.jobs_table import job_headings

    return (*job_headings(resources or ()), *POD_HEADINGS, *parsable.HEADINGS)


def _jobs(table: FrameTable, resources: Collection[str] | None, timed: bool) -> Recording:
    from evenhand.traces.alibaba.pods import read_pods
    from evenhand.traces.jobs_table import read_jobs_table
    from evenhand.traces.slurm.sacct import read_sacct

    if parsable.is_sacct(table.columns):
        return read_sacct(table)
    if is_alibaba(table.columns):
        return read_pods(table, timed)
    return read_jobs_table(table, resources, timed)


def _machines(table: ListTable) -> Cluster:
    return read_nodes(table) if is_alibaba(table.columns) else read_machines_table(table)
