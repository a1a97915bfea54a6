"""Feeds a workload to the engine on a virtual clock."""

import gc
import math
from array import array
from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
import polars as pl

from evenhand.engine.boosts import Boost
from evenhand.engine.core import Engine
from evenhand.engine.explain import explain
from evenhand.engine.tasks import Evict, Migrate, Start, UnplaceableError
from evenhand.model.events import Event, down_at_first
from evenhand.model.explanation import Explanation
from evenhand.model.units import Seconds
from evenhand.replay.setup import Setup, demands_of

Progress = Callable[[int, int], None]
"""Called now and then with the steps done and the number there are."""

_STARTS_PER_REPORT = 4096


class Move(NamedTuple):
    run: int
    target: str
    start: Seconds
    end: Seconds
    arrived: bool = False
    """Not if the task ended first, or the target went down."""


@dataclass(frozen=True)
class Replayed:
    runs: pl.DataFrame
    """`row` of the workload, `machine`, `start`, `end` and `outcome`, in order of starting."""
    dropped: pl.DataFrame
    """`row`, `time` and `outcome` of each task that left the queue without a run to end it."""
    first_refusal: str | None
    explained: tuple[int, Explanation] | None
    """The row of the task that was explained, if one of the job's had to wait."""
    moves: Sequence[Move] = ()


def replay(setup: Setup, progress: Progress | None = None) -> Replayed:
    # A replay makes no cycles, and each collection would walk every waiting task.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _Replay(setup).run(progress)
    finally:
        if was_collecting:
            gc.enable()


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
        # A heap of bare times is three times as fast as one of pairs.
        self._end_times = [math.inf]
        self._ending: dict[Seconds, list[int]] = {}
        self._rows, self._starts = array("q"), array("d")
        self._machines: list[str] = []
        self._latest_run = array("q", [-1]) * tasks.height
        self._cut_short: dict[int, tuple[Seconds, str]] = {}
        self._dropped: list[tuple[int, Seconds, str]] = []
        self._evicted: set[int] = set()
        self._to_explain = deque((tasks["job"] == setup.why).arg_true() if setup.why else ())
        self._explained: tuple[int, Explanation] | None = None
        self._first_refusal: str | None = None
        self._move_time = setup.config.consolidation.move_time
        self._under_way: deque[Move] = deque()
        self._moves: list[Move] = []
        self._down = set(down_at_first(setup.events))
        for machine in sorted(self._down):
            self._engine.set_machine_up(machine, False, self._submits[0])

    def run(self, progress: Progress | None) -> Replayed:
        engine, ends, submits = self._engine, self._end_times, self._submits
        events, under_way = self._events, self._under_way
        report_at = 0 if progress else math.inf
        while (now := self._next_instant()) < math.inf:
            if ends[0] <= now:
                self._end(self._ending.pop(heappop(ends)), now)
            while under_way and under_way[0].end <= now:
                self._end_move(under_way.popleft())
            while events and events[0].time <= now:
                self._apply(events.popleft(), now)
            while submits[self._arrived] <= now:
                self._arrive(self._arrived, now)
            for decision in engine.decide(now):
                if isinstance(decision, Start):
                    self._start(decision, now)
                elif isinstance(decision, Migrate):
                    run = self._latest_run[decision.task]
                    under_way.append(Move(run, decision.target, now, now + self._move_time))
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
        instant = self._submits[self._arrived]
        if self._end_times[0] < instant:
            instant = self._end_times[0]
        if self._events:
            instant = min(instant, self._events[0].time)
        if self._under_way:
            instant = min(instant, self._under_way[0].end)
        wakeup = self._engine.next_wakeup()
        return instant if wakeup is None else min(instant, wakeup)

    def _end_at(self, time: Seconds, run: int) -> None:
        if time in self._ending:
            insort(self._ending[time], run)
        else:
            self._ending[time] = [run]
            heappush(self._end_times, time)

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
        self._end_at(now + self._durations[start.task], run)
        for row, machine in enumerate(start.machines, start.task):
            self._rows.append(row)
            self._starts.append(now)
            self._machines.append(machine)

    def _evict(self, eviction: Evict) -> None:
        run = self._latest_run[eviction.task]
        if eviction.by < self._starts[run] + self._durations[eviction.task]:
            self._evicted.add(run)
            self._end_at(eviction.by, run)

    def _end(self, runs: list[int], now: Seconds) -> None:
        for run in runs:
            if run in self._cut_short:
                continue
            task = self._rows[run]
            if run in self._evicted:
                self._cut(task, now, "evicted")
                self._engine.requeue(task, now)
            else:
                self._engine.finish(task, now)

    def _end_move(self, move: Move) -> None:
        task = self._rows[move.run]
        if task in self._engine.migrations.moving and self._latest_run[task] == move.run:
            move = move._replace(arrived=move.target not in self._down)
            self._engine.end_move(task, move.arrived, move.end)
        self._moves.append(move)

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
            case "boost":
                engine.boost(Boost.bought(event.target, event.credits, event.duration, now), now)
            case "up":
                self._down.discard(event.target)
                engine.set_machine_up(event.target, True, now)
            case "down":
                self._down.add(event.target)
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
        return Replayed(
            pl.DataFrame(runs), dropped, self._first_refusal, self._explained, self._moves
        )


def _shared_strings(column: pl.Series) -> list[str]:
    """The column as a list with one object for each distinct string."""
    distinct = column.unique().to_list()
    return [distinct[code] for code in column.cast(pl.Enum(distinct)).to_physical().to_list()]
