"""`evenhand inspect` and `evenhand convert`."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.model.errors import InputError
from evenhand.model.machines import Cluster
from evenhand.model.notices import notice
from evenhand.model.spreadsheets import write_csv, write_rows, write_text
from evenhand.report.wording import skipped_lines
from evenhand.traces.formats import read_either
from evenhand.traces.inspection import Inspection, total_jobs, total_machines
from evenhand.traces.layout import Layout
from evenhand.traces.own_jobs import jobs_table
from evenhand.traces.own_machines import machine_rows
from evenhand.traces.slurm.to_config import carry_site, config_text


def inspect(path: Path, layout: Layout) -> Inspection:
    found = read_either(path, layout)
    in_bytes = sorted(found.in_bytes)
    if isinstance(found, Cluster):
        return Inspection(found.format, in_bytes, None, total_machines(found))
    machines = total_machines(found.own_cluster()) if found.lists_machines else None
    return Inspection(found.format, in_bytes, total_jobs(found), machines)


def convert_site(paths: Sequence[Path], out: Path | None) -> None:
    carried = carry_site(paths)
    write_text(config_text(carried, ", ".join(map(str, paths))), out)
    for line in carried.lost():
        notice(f"Not carried over: {line}")


def convert(path: Path, layout: Layout, out: Path | None, machines: bool) -> None:
    if out and out.suffix.lower() in (".gz", ".xlsx", ".parquet", ".pq", ".swf"):
        raise InputError(f"{out} would be CSV under another format's name. End it in .csv.")
    found = read_either(path, layout)
    if machines and not isinstance(found, Cluster):
        found = found.own_cluster()
    if isinstance(found, Cluster):
        write_rows(machine_rows(found), out)
    else:
        write_csv(jobs_table(found), out)
    skipped = found.skipped if isinstance(found, Cluster) else found.skipped()
    for line in skipped_lines(skipped):
        notice(line)
