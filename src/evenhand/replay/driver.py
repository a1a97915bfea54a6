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
from evenhand.engine.explain import explain
from evenhand.engine.tasks import Evict, Start, UnplaceableError
from evenhand.model.events import Event, down_at_first
from evenhand.model.explanation import Explanation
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
    explained: tuple[int, Explanation] | None
    """The row of the task that was explained, if one of the job's had to wait."""


def replay(setup: Setup, progress: Progress | None = None) -> Replayed:
    return _Replay(setup).run(progress)


class _Replay:
    """The engine is told of a task's end when it comes, and never learns its duration.

    To the engine, a gang is one task: the row of its first member.
    """

    def __init__(self, setup: Setup) -> None:
        self._tasks = tasks = setup.workload.tasks
        self._engine = Engine(setup.cluster, setup.policy, setup.config)
        self._demands = demands_of(setup.workload, self._engine.resources)
        self._users = _shared_strings(tasks["user"])
        self._teams = _shared_strings(tasks["team"].fill_null(""))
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
        self._evicted: set[int] = set()
        self._to_explain = deque((tasks["job"] == setup.why).arg_true() if setup.why else ())
        self._explained: tuple[int, Explanation] | None = None
        self._first_refusal: str | None = None
        for machine in sorted(down_at_first(setup.events)):
            self._engine.set_machine_up(machine, False, self._submits[0])

    def run(self, progress: Progress | None) -> Replayed:
        engine, ends, submits, events = self._engine, self._ends, self._submits, self._events
        report_at = 0 if progress else math.inf
        while (now := self._next_instant()) < math.inf:
            while ends[0][0] <= now:
                self._end(heappop(ends)[1], now)
            while events and events[0].time <= now:
                self._apply(events.popleft(), now)
            while submits[self._arrived] <= now:
                self._arrive(self._arrived, now)
            for decision in engine.decide(now):
                if isinstance(decision, Start):
                    self._start(decision, now)
                else:
                    self._evict(decision)
            if self._to_explain and self._to_explain[0] < self._arrived:
                self._explain(now)
            if progress and len(self._rows) >= report_at:
                progress(len(self._rows), len(self._durations))
                report_at = len(self._rows) + _STARTS_PER_REPORT
        for task in engine.tasks_of(None):
            self._drop(task, math.inf, "stranded")
        return self._result()

    def _next_instant(self) -> Seconds:
        instant = min(self._ends[0][0], self._submits[self._arrived])
        if self._events:
            instant = min(instant, self._events[0].time)
        wakeup = self._engine.next_wakeup()
        return instant if wakeup is None else min(instant, wakeup)

    def _arrive(self, task: int, now: Seconds) -> None:
        demand = self._demands[task]
        self._arrived += demand.nodes
        try:
            self._engine.submit(task, self._users[task], demand, now, self._teams[task])
        except UnplaceableError as error:
            self._drop(task, now, "unplaceable")
            if not self._first_refusal:
                self._first_refusal = f"Job {self._tasks['job'][task]!r}: {error}"

    def _start(self, start: Start, now: Seconds) -> None:
        run = self._latest_run[start.task] = len(self._rows)
        heappush(self._ends, (now + self._durations[start.task], run))
        for row, machine in enumerate(start.machines, start.task):
            self._rows.append(row)
            self._starts.append(now)
            self._machines.append(machine)

    def _evict(self, eviction: Evict) -> None:
        run = self._latest_run[eviction.task]
        if eviction.by < self._starts[run] + self._durations[eviction.task]:
            self._evicted.add(run)
            heappush(self._ends, (eviction.by, run))

    def _end(self, run: int, now: Seconds) -> None:
        if run in self._cut_short:
            return
        task = self._rows[run]
        if run in self._evicted:
            self._cut(task, now, "evicted")
            self._engine.requeue(task, now)
        else:
            self._engine.finish(task, now)

    def _cut(self, task: int, now: Seconds, outcome: str) -> None:
        for member in range(self._demands[task].nodes):
            self._cut_short[self._latest_run[task] + member] = (now, outcome)

    def _drop(self, task: int, now: Seconds, outcome: str) -> None:
        self._dropped += [(task + n, now, outcome) for n in range(self._demands[task].nodes)]

    def _explain(self, now: Seconds) -> None:
        """Explain the first of the job's tasks that the pass at its submission leaves waiting."""
        while self._to_explain and self._to_explain[0] < self._arrived:
            task = self._to_explain.popleft()
            if self._engine.is_waiting(task):
                jobs = self._tasks["job"]
                self._explained = task, explain(self._engine, task, now, jobs.item)
                self._to_explain.clear()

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
                    self._cut(task, now, "lost")
                    engine.requeue(task, now)
            case "withdraw":
                for task in engine.tasks_of(event.target):
                    (self._drop if engine.is_waiting(task) else self._cut)(task, now, "withdrawn")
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
        return Replayed(pl.DataFrame(runs), dropped, self._first_refusal, self._explained)


def _shared_strings(column: pl.Series) -> list[str]:
    """The column as a list with one object for each distinct string."""
    distinct = column.unique().to_list()
    return [distinct[code] for code in column.cast(pl.Enum(distinct)).to_physical().to_list()]
