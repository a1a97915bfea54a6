"""Feeds a workload to the engine on a virtual clock."""

import math
from array import array
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
import polars as pl

from evenhand.engine.core import Engine
from evenhand.engine.tasks import UnplaceableError
from evenhand.model.events import Event, down_at_first
from evenhand.model.units import Seconds
from evenhand.replay.setup import Setup, demands_of

Progress = Callable[[int, int], None]
"""Called now and then with the steps done and the number there are."""

_STARTS_PER_REPORT = 4096


@dataclass(frozen=True)
class Replayed:
    runs: pl.DataFrame
    """`row` of the workload, `machine`, `start`, `end` and `outcome`, in order of starting."""
    dropped: pl.DataFrame
    """`row`, `time` and `outcome` of each task that left the queue without a run to end it."""
    first_refusal: str | None


def replay(setup: Setup, progress: Progress | None = None) -> Replayed:
    return _Replay(setup).run(progress)


class _Replay:
    """The engine is told of a task's end when it comes, and never learns its duration."""

    def __init__(self, setup: Setup) -> None:
        self._tasks = tasks = setup.workload.tasks
        self._engine = Engine(setup.cluster, setup.policy, setup.config)
        self._demands = demands_of(setup.workload, self._engine.resources)
        self._users = _shared_strings(tasks["user"])
        self._submits = array("d", [*tasks["submit"].to_list(), math.inf])
        self._durations = array("d", tasks["duration"].to_list())
        self._events = deque(setup.events)
        self._arrived = 0
        self._ends: list[tuple[Seconds, int]] = [(math.inf, -1)]
        self._rows, self._starts = array("q"), array("d")
        self._machines: list[str] = []
        self._latest_run = array("q", [-1]) * tasks.height
        self._cut_short: dict[int, tuple[Seconds, str]] = {}
        self._dropped: list[tuple[int, Seconds, str]] = []
        self._first_refusal: str | None = None
        for machine in sorted(down_at_first(setup.events)):
            self._engine.set_machine_up(machine, False, self._submits[0])

    def run(self, progress: Progress | None) -> Replayed:
        engine, ends, submits, events = self._engine, self._ends, self._submits, self._events
        report_at = 0 if progress else math.inf
        while (now := self._next_instant()) < math.inf:
            while ends[0][0] <= now:
                run = heappop(ends)[1]
                if run not in self._cut_short:
                    engine.finish(self._rows[run], now)
            while events and events[0].time <= now:
                self._apply(events.popleft(), now)
            while submits[self._arrived] <= now:
                self._arrive(self._arrived, now)
                self._arrived += 1
            for task, machines in engine.decide(now):
                run = self._latest_run[task] = len(self._rows)
                heappush(ends, (now + self._durations[task], run))
                self._rows.append(task)
                self._starts.append(now)
                self._machines.append(machines[0])
            if progress and len(self._rows) >= report_at:
                progress(len(self._rows), len(self._durations))
                report_at = len(self._rows) + _STARTS_PER_REPORT
        self._dropped += [(task, math.inf, "stranded") for task in engine.tasks_of(None)]
        return self._result()

    def _next_instant(self) -> Seconds:
        instant = min(self._ends[0][0], self._submits[self._arrived])
        if self._events:
            instant = min(instant, self._events[0].time)
        wakeup = self._engine.next_wakeup()
        return instant if wakeup is None else min(instant, wakeup)

    def _arrive(self, task: int, now: Seconds) -> None:
        try:
            self._engine.submit(task, self._users[task], self._demands[task], now)
        except UnplaceableError as error:
            self._dropped.append((task, now, "unplaceable"))
            if not self._first_refusal:
                self._first_refusal = f"Job {self._tasks['job'][task]!r}: {error}"

    def _apply(self, event: Event, now: Seconds) -> None:
        engine = self._engine
        match event.kind:
            case "weight":
                engine.set_weight(event.target, event.weight, now)
            case "up":
                engine.set_machine_up(event.target, True, now)
            case "down":
                engine.set_machine_up(event.target, False, now)
                for task in engine.tasks_on(event.target):
                    self._cut_short[self._latest_run[task]] = (now, "lost")
                    engine.requeue(task, now)
            case "withdraw":
                for task in engine.tasks_of(event.target):
                    if engine.is_running(task):
                        self._cut_short[self._latest_run[task]] = (now, "withdrawn")
                    else:
                        self._dropped.append((task, now, "withdrawn"))
                    engine.finish(task, now)

    def _result(self) -> Replayed:
        rows, starts = np.asarray(self._rows), np.asarray(self._starts)
        ends = starts + np.asarray(self._durations)[rows]
        outcomes = ["finished"] * len(rows)
        for run, (end, outcome) in self._cut_short.items():
            ends[run], outcomes[run] = end, outcome
        runs = {
            "row": rows,
            "machine": pl.Series(self._machines, dtype=pl.String),
            "start": starts,
            "end": ends,
            "outcome": pl.Series(outcomes, dtype=pl.String),
        }
        schema = {"row": pl.Int64, "time": pl.Float64, "outcome": pl.String}
        dropped = pl.DataFrame(self._dropped, schema, orient="row")
        return Replayed(pl.DataFrame(runs), dropped, self._first_refusal)


def _shared_strings(column: pl.Series) -> list[str]:
    """The column as a list with one object for each distinct string."""
    distinct = column.unique().to_list()
    return [distinct[code] for code in column.cast(pl.Enum(distinct)).to_physical().to_list()]
