"""Recordings and clusters as jobs.csv and machines.csv, which read back as the same."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from evenhand.model.machines import Cluster, Machine
from evenhand.model.units import exact_amount
from evenhand.traces.recording import DEFAULT_TASK, Recording


def jobs_table(recording: Recording) -> pl.DataFrame:
    """Columns that would say nothing are left out."""
    rows = recording.replayable()
    table = rows.select(
        "job",
        pl.when((pl.col("task") != DEFAULT_TASK).any()).then("task"),
        "user",
        "team",
        *(_times(recording, rows, name) for name in ("submit", "start")),
        "duration",
        "time_limit",
        *(pl.when((pl.col(name) != 1).any()).then(name) for name in ("count", "nodes")),
        *(_amounts(rows[name], name in recording.in_bytes) for name in recording.resources),
        "gpu_model",
    )
    return table[[each.name for each in table if each.count() or table.is_empty()]]


def machines_table(cluster: Cluster) -> pl.DataFrame:
    names, counts, machines = zip(*_numbered(cluster.machines), strict=True)
    table = pl.DataFrame(
        [
            pl.Series("machine", names),
            pl.Series("count", counts),
            *(
                _amounts(
                    pl.Series(n, [m.capacity.get(n, 0) for m in machines], pl.Float64),
                    n in cluster.in_bytes,
                )
                for n in cluster.totals
            ),
            pl.Series("gpu_model", [machine.gpu_model for machine in machines], pl.String),
        ]
    )
    return table if table["gpu_model"].count() else table.drop("gpu_model")


def _numbered(machines: Sequence[Machine]) -> Iterator[tuple[str, int, Machine]]:
    """Equal machines named big-1, big-2 and so on are one row."""
    for (stem, *_), group in groupby(
        machines, lambda each: (each.name.rpartition("-")[0], each.capacity, each.gpu_model)
    ):
        alike = list(group)
        if stem and alike[1:] and all(m.name == f"{stem}-{n}" for n, m in enumerate(alike, 1)):
            yield stem, len(alike), alike[0]
        else:
            yield from ((machine.name, 1, machine) for machine in alike)


def _times(recording: Recording, rows: pl.DataFrame, name: str) -> pl.Series:
    """Dates read back as seconds from the first submission, so only then can they be used."""
    if recording.epoch is None or rows["submit"].min() != 0:
        return rows[name]
    micros = ((rows[name] + recording.epoch) * 1e6).round().cast(pl.Int64)
    return micros.cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.f")


def _amounts(values: pl.Series, in_bytes: bool) -> pl.Series:
    texts = {value: exact_amount(value, in_bytes) for value in values.drop_nulls().unique()}
    return values.replace_strict(texts, default=None, return_dtype=pl.String)
