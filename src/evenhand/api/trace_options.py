"""The options with which `compare` and `plan` read a trace, and the command that repeats a call."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from evenhand.api.inputs import Duration, load_trace, reshape
from evenhand.engine.policy import POLICIES, Policy
from evenhand.model.events import Event
from evenhand.model.machines import Cluster
from evenhand.model.workload import Workload
from evenhand.traces.frame_table import TableSource
from evenhand.traces.layout import Layout


@dataclass(frozen=True)
class TraceOptions:
    jobs: TableSource
    layout: Layout
    events: TableSource | None
    load: float
    since: Duration | None
    until: Duration | None
    sample_machines: int | None = None
    seed: int = 0
    cold: bool = False
    any_gpu: bool = False

    def read(
        self, clusters: Sequence[TableSource | None]
    ) -> tuple[Workload, list[Cluster], tuple[Event, ...]]:
        workload, machines = load_trace(
            self.jobs, clusters, self.layout, self.sample_machines, self.seed
        )
        workload, events = reshape(
            workload,
            self.events,
            self.load,
            self.since,
            self.until,
            cold=self.cold,
            any_gpu=self.any_gpu,
        )
        return workload, machines, events

    @property
    def is_as_recorded(self) -> bool:
        """Under another load, or on a sample of the machines, the record is of something else."""
        return self.load == 1 and self.sample_machines is None

    def command(self, name: str, own: Mapping[str, Sequence[Any]]) -> str:
        """`own` has the values of the command's other options."""
        options: dict[str, Sequence[Any]] = {
            "--columns": [",".join(self.layout.columns) or None],
            "--map": [f"{name}={column}" for name, column in self.layout.renames.items()],
            **own,
            "--events": [self.events],
            "--load": [None if self.load == 1 else self.load],
            "--from": [self.since],
            "--until": [self.until],
            "--sample-machines": [self.sample_machines],
            "--seed": [None if self.sample_machines is None else self.seed],
        }
        words = ["evenhand", name, _word(self.jobs)]
        for flag, values in options.items():
            words += [word for each in values if each is not None for word in (flag, _word(each))]
        words += ["--cold"] * self.cold + ["--any-gpu"] * self.any_gpu
        return shlex.join([*words, "--report", "report.html"])


def _word(value: object) -> str:
    """What only Python can pass has no spelling on a command line."""
    if isinstance(value, Policy):
        return value.name if value in POLICIES.values() else f"<{value.name}, given in Python>"
    return "<given in Python>" if isinstance(value, pl.DataFrame | Mapping) else str(value)
