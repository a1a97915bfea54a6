"""One replay, from its inputs to its result."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.model.config import Config
from evenhand.model.machines import Cluster
from evenhand.model.spreadsheets import write_csv
from evenhand.model.workload import Workload
from evenhand.replay.driver import Progress, Replay, Replayed
from evenhand.replay.metrics import Summary, summarize
from evenhand.replay.setup import fit_to_cluster


@dataclass(frozen=True)
class Simulation:
    """The result of a replay. `summary` has the figures, under the names of the JSON."""

    summary: Summary
    _workload: Workload = field(repr=False)
    _cluster: Cluster = field(repr=False)
    _replayed: Replayed = field(repr=False)

    @cached_property
    def schedule(self) -> pl.DataFrame:
        """One row for each run of a task, in order of starting."""
        runs = self._replayed.runs
        tasks = self._workload.tasks[runs["row"]]
        return pl.DataFrame(
            [
                *tasks.select("job", "task", "user"),
                runs["machine"],
                tasks["submit"],
                *runs.select("start", "end", "outcome"),
            ]
        )

    def write_schedule(self, path: str | Path) -> None:
        write_csv(self.schedule.with_columns(pl.col(pl.Float64).round(9)), Path(path))

    def to_dict(self) -> dict[str, Any]:
        """What `evenhand simulate --json` prints."""
        return asdict(self.summary)


def run_simulation(
    workload: Workload,
    cluster: Cluster,
    policy: Policy,
    config: Config,
    progress: Progress | None = None,
) -> Simulation:
    workload = fit_to_cluster(workload, cluster)
    replayed = Replay(workload, Engine(cluster, policy, config)).run(progress)
    summary = summarize(workload, cluster, policy.name, replayed)
    return Simulation(summary, workload, cluster, replayed)
