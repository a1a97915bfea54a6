"""Feeds a workload to the engine on a virtual clock."""

import math
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
import polars as pl

from evenhand.engine.core import Engine
from evenhand.engine.tasks import UnplaceableError
from evenhand.model.notices import notice
from evenhand.model.units import Seconds
from evenhand.model.workload import Workload
from evenhand.replay.setup import demands_of

Progress = Callable[[int, int], None]
"""Called now and then with the tasks that have started and the number there are."""

_STARTS_PER_REPORT = 4096


@dataclass(frozen=True)
class Replayed:
    runs: pl.DataFrame
    """`row` of the workload, `machine`, `start`, `end` and `outcome`, in order of starting."""
    unplaceable: int


class Replay:
    """The engine is told of a task's end when it comes, and never learns its duration."""

    def __init__(self, workload: Workload, engine: Engine) -> None:
        tasks = workload.tasks
        self._workload = workload
        self._engine = engine
        self._demands = demands_of(workload, engine.resources)
        self._users = _shared_strings(tasks["user"])
        self._submits = array("d", [*tasks["submit"].to_list(), math.inf])
        self._durations = array("d", tasks["duration"].to_list())
        self._arrived = 0
        self._ends: list[tuple[Seconds, int]] = [(math.inf, -1)]
        self._unplaceable = 0
        self._first_refusal = ""
        self._rows, self._starts = array("q"), array("d")
        self._machines: list[str] = []

    def run(self, progress: Progress | None = None) -> Replayed:
        engine, ends, submits = self._engine, self._ends, self._submits
        report_at = 0 if progress else math.inf
        while (now := self._next_instant()) < math.inf:
            while ends[0][0] <= now:
                engine.finish(heappop(ends)[1], now)
            while submits[self._arrived] <= now:
                self._arrive(self._arrived, now)
                self._arrived += 1
            for task, machines in engine.decide(now):
                heappush(ends, (now + self._durations[task], task))
                self._rows.append(task)
                self._starts.append(now)
                self._machines.append(machines[0])
            if progress and len(self._rows) >= report_at:
                progress(len(self._rows), len(self._durations))
                report_at = len(self._rows) + _STARTS_PER_REPORT
        return self._result()

    def _next_instant(self) -> Seconds:
        wakeup = self._engine.next_wakeup()
        event = min(self._ends[0][0], self._submits[self._arrived])
        return event if wakeup is None else min(event, wakeup)

    def _arrive(self, task: int, now: Seconds) -> None:
        try:
            self._engine.submit(task, self._users[task], self._demands[task], now)
        except UnplaceableError as error:
            self._unplaceable += 1
            if not self._first_refusal:
                self._first_refusal = f"Job {self._workload.tasks['job'][task]!r}: {error}"

    def _result(self) -> Replayed:
        if count := self._unplaceable:
            others = f" It is the first of {count:,} unplaceable tasks." if count > 1 else ""
            notice(f"{self._first_refusal}{others or ' It is counted as unplaceable.'}")
        rows, starts = np.asarray(self._rows), np.asarray(self._starts)
        runs = pl.DataFrame(
            {
                "row": rows,
                "machine": pl.Series(self._machines, dtype=pl.String),
                "start": starts,
                "end": starts + np.asarray(self._durations)[rows],
            }
        ).with_columns(outcome=pl.lit("finished"))
        return Replayed(runs, self._unplaceable)


def _shared_strings(column: pl.Series) -> list[str]:
    """The column as a list with one object for each distinct string."""
    distinct = column.unique().to_list()
    return [distinct[code] for code in column.cast(pl.Enum(distinct)).to_physical().to_list()]
