"""When each waiting task should start: the policy, played forward on a copy with no arrivals."""

import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from evenhand.engine.core import Engine
from evenhand.engine.explain.snapshot import Snapshot
from evenhand.engine.policies import window_evictions
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.tasks import Boost, Start
from evenhand.model.explanation import Forecast
from evenhand.model.units import Seconds

MOST_TASKS = 5000
_MOST_CYCLES = 50_000
# With nothing left to end, only a timer could start a task.
_MOST_IDLE_CYCLES = 20

# Tasks end early, and others arrive and go first. These were fitted to the KTH-SP2 log.
_EARLY, _LATE = 0.1, 2.0
_MOST_STRETCH = 16.0
_SLACK_SECONDS, _MOST_SLACK = 3600.0, 20.0

TimeLeft = Callable[[Task, Seconds], Seconds]


class Stay(NamedTuple):
    """When and where a waiting task is expected to run."""

    task: int
    machines: tuple[str, ...]
    start: Seconds
    end: Seconds


class QueueForecast:
    """The waiting tasks in the order in which they should start, with their forecasts.

    Making one takes a snapshot. `play` then simulates it with no engine, so any thread may call it.
    """

    def __init__(self, engine: Engine, now: Seconds, boost: Boost | None = None) -> None:
        """With a `boost`, the forecast is as if that were bought now."""
        state = engine.state
        self.time = now
        self.forecasts: dict[int, Forecast] = {}
        # The tasks that started in the simulation, in that order.
        self.order: list[int] = []
        self.stays: list[Stay] = []
        tasks, self._last_copied = _head_of_queue(state)
        self._snapshot = Snapshot(state, tasks, now)
        self._tables = self._snapshot.tables
        self._promises = _promises(state)
        self._has_quotas = bool(state.users.quotas)
        if boost:
            self._tables["boosts"].append(tuple(boost))
            self._tables["timers"] = [(now, state.moves.evacuate_at)]
        self._spare_tasks = engine.spare.state.tasks if engine.spare else {}
        if engine.spare:
            for id, task in engine.spare.placed.items():
                by = engine.spare.room_by(task, now)
                self.forecasts[id] = Forecast("promise", 1, now, by, by)

    def play(self) -> "QueueForecast":
        likely, is_whole = self.played(by_estimates)
        late, _ = self.played(by_limits)
        self.order, self.stays = list(likely), list(likely.values())
        for place, (task, stay) in enumerate(likely.items(), 1):
            latest = late[task].start if task in late else None
            self.forecasts[task] = self._forecast(task, place, stay.start, latest)
        if is_whole:
            waiting = {row[0] for row in self._tables["tasks"]} - likely.keys()
            for task in waiting - {row[0] for row in self._tables["running"]}:
                self.forecasts[task] = Forecast("no_machine")
        if self._has_quotas:
            self._note_quotas()
        return self

    def _note_quotas(self) -> None:
        engine = self.engine()
        engine.state.catch_up(self.time)
        for id, task in engine.state.tasks.items():
            if engine.is_waiting(id) and (quota := engine.state.quota_block(task, self.time)):
                self.forecasts[id] = replace(self.of(id), quota=quota)

    def of(self, task: int) -> Forecast:
        return self.forecasts.get(task) or Forecast(
            "spare" if task in self._spare_tasks else "too_far"
        )

    def order_of(self, user: str) -> list[int]:
        own = {row[0] for row in self._tables["tasks"] if row[1] == user}
        return [task for task in self.order if task in own]

    def engine(self) -> Engine:
        """A copy of the engine, as it was when the line was made."""
        return self._snapshot.engine()

    def played(self, time_left: TimeLeft) -> tuple[dict[int, Stay], bool]:
        """Simulate the queue. Returns the starts, and whether the other tasks can never start."""
        engine, now = self.engine(), self.time
        state = engine.state
        waiting = {id for id in state.tasks if engine.is_waiting(id)}
        lasts = {id: time_left(task, now) for id, task in state.tasks.items()}
        ends = _Ends(engine, {id: now + lasts[id] for id in lasts.keys() - waiting})
        starts: dict[int, Stay] = {}
        idle_cycles = 0
        for _ in range(_MOST_CYCLES):
            evictions = window_evictions.due(state, now)
            for decision in evictions + (engine.cycle.run(now) if now >= state.cycle_at else []):
                if not isinstance(decision, Start):
                    ends.evict(decision.task)
                    continue
                ends.add(decision.task, now + lasts[decision.task])
                idle_cycles = 0
                if decision.task in waiting:
                    stay = Stay(decision.task, decision.machines, now, now + lasts[decision.task])
                    starts.setdefault(decision.task, stay)
                if decision.task in self._last_copied:
                    return starts, False
            idle_cycles += ends.next() == math.inf
            now = max(now, min(ends.next(), state.cycle_at, window_evictions.next_due(state, now)))
            if len(starts) == len(waiting) or now == math.inf or idle_cycles > _MOST_IDLE_CYCLES:
                return starts, not self._last_copied
            ends.report(now)
        return starts, False

    def _forecast(self, task: int, place: int, likely: Seconds, late: Seconds | None) -> Forecast:
        now, promise = self.time, self._promises.get(task)
        if promise is not None:
            likely = min(likely, promise)
            return Forecast("promise", place, now + _EARLY * (likely - now), likely, promise)
        if late is None and not self._last_copied:
            return Forecast("no_history", place)
        wait = likely - now
        long_wait = min(max(wait, math.inf if late is None else late - now), _MOST_STRETCH * wait)
        latest = _LATE * math.sqrt(wait * long_wait) + min(_SLACK_SECONDS, _MOST_SLACK * wait)
        return Forecast("estimates", place, now + _EARLY * wait, likely, now + latest)


def by_estimates(task: Task, now: Seconds) -> Seconds:
    """The task's remaining run time by estimate, or by limit if its user has finished none."""
    if not task.user.run_times.recent and _limit_left(task, now) < math.inf:
        return _limit_left(task, now)
    return task.run_time_estimate() if task.spot is None else task.expected_end(now) - now


def by_limits(task: Task, now: Seconds) -> Seconds:
    """The task's remaining run time by limit, or without one by estimate if there is any."""
    left = _limit_left(task, now)
    return by_estimates(task, now) if left == math.inf and task.user.run_times.recent else left


def _limit_left(task: Task, now: Seconds) -> Seconds:
    return task.shape.need.time_limit if task.spot is None else max(task.deadline - now, 0.0)


class _Ends:
    """The simulation's pending ends of tasks, soonest first."""

    def __init__(self, engine: Engine, ends: dict[int, Seconds]) -> None:
        self._engine = engine
        self._due: dict[int, Seconds] = {}
        self._heap: list[tuple[Seconds, int]] = []
        for task, end in ends.items():
            self.add(task, end)

    def add(self, task: int, end: Seconds) -> None:
        self._due[task] = end
        heapq.heappush(self._heap, (end, task))

    def evict(self, task: int) -> None:
        self.add(task, min(self._due[task], self._engine.state.tasks[task].deadline))

    def next(self) -> Seconds:
        return self._heap[0][0] if self._heap else math.inf

    def report(self, now: Seconds) -> None:
        engine = self._engine
        while self.next() <= now:
            end, task = heapq.heappop(self._heap)
            if self._due.get(task) == end:
                del self._due[task]
                (engine.requeue if task in engine.state.evicting else engine.finish)(task, now)


def _head_of_queue(state: State) -> tuple[list[Task], set[int]]:
    """The tasks to simulate, taken evenly from the lanes, and the last of each lane cut short."""
    lanes = [lane for user in state.users.all for lane in user.lanes.values()]
    lanes.sort(key=lambda lane: lane.size())
    tasks = {*state.running(), *(each.task for each in state.reservations.all)}
    last_copied, left = set(), MOST_TASKS
    for count, lane in enumerate(lanes[:MOST_TASKS]):
        copied = lane.tasks(max(left // (len(lanes) - count), 1))
        tasks.update(copied)
        left -= len(copied)
        if len(copied) < lane.size() or len(lanes) > MOST_TASKS:
            last_copied.add(copied[-1].id)
    return sorted(tasks, key=lambda task: task.turn), last_copied


def _promises(state: State) -> dict[int, Seconds]:
    """The start time of each reserved task that only a machine's failure could delay."""
    promises: dict[int, Seconds] = {}
    delay = state.config.min_run_time + state.config.grace if state.spare_pool else 0
    for each in state.reservations.all:
        is_safe = each.is_for_age() or not state.config.reclaim
        # A team may fill its window with tasks that outlast it.
        is_safe &= not any(window.team for m in each.machines for window in m.windows or ())
        if not each.is_drain() and is_safe and not each.task.user.quotas:
            promises[each.task.id] = min(each.start + delay, promises.get(each.task.id, math.inf))
    return promises


def expected_end(engine: Engine, task: int, now: Seconds) -> Seconds | None:
    """When the forecast takes a running task to end, or None where nothing can be said."""
    record = engine.state.tasks.get(task)
    if record is None or record.spot is None or by_limits(record, now) == math.inf:
        return None
    return now + by_estimates(record, now)
