"""The tasks of a trace, whatever file they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

TASK_COLUMNS: dict[str, pl.DataType] = {
    "job": pl.String(),
    "task": pl.Int64(),
    "user": pl.String(),
    "submit": pl.Float64(),
    "duration": pl.Float64(),
    "time_limit": pl.Float64(),
}


@dataclass(frozen=True)
class Workload:
    tasks: pl.DataFrame
    """`TASK_COLUMNS` and one column for each resource, in order of submission."""
    source: str
    in_bytes: frozenset[str] = frozenset()
    skipped: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        absent = (
            pl.lit(None, kind).alias(name)
            for name, kind in TASK_COLUMNS.items()
            if name not in self.tasks.columns
        )
        tasks = self.tasks.with_columns(absent).sort("submit", maintain_order=True)
        object.__setattr__(self, "tasks", tasks)

    @property
    def resources(self) -> list[str]:
        return [name for name in self.tasks.columns if name not in TASK_COLUMNS]
