"""Tasks on their way to another machine. Each holds room on both until its move ends."""

import math
from collections.abc import Iterable

from evenhand.engine.consolidation import Plan
from evenhand.engine.ledger import Ledger
from evenhand.engine.line import Line
from evenhand.engine.tasks import Migrate, Task
from evenhand.model.units import Seconds

# How long a task stays on a drained machine after a move that failed.
_RETRY_SECONDS = 60.0


class Migrations:
    def __init__(self, ledger: Ledger, line: Line) -> None:
        self.moving: dict[int, int] = {}
        """Each task's target."""
        self._ledger = ledger
        self._line = line
        self._settings = ledger.config.consolidation
        self._evacuating: list[int] = []
        self._next_round = -math.inf
        self._retry_at = math.inf
        self._failed: dict[int, Seconds] = {}
        self.is_active = bool(self._settings.every)

    def set_evacuating(self, machines: Iterable[str], now: Seconds) -> None:
        """The machines whose tasks are to leave, in place of those named before."""
        self._evacuating = sorted(map(self._ledger.machines.index, machines))
        self.is_active = bool(self._settings.every or self._evacuating)
        self._retry_at = now if self._evacuating else math.inf

    def wakeup(self) -> Seconds:
        is_running = len(self._ledger.tasks) > self._ledger.queue.size
        rounds = self._next_round if self._settings.every and is_running else math.inf
        return min(self._retry_at, rounds)

    def evacuations(self, now: Seconds) -> list[Migrate]:
        self._failed = {task: time for task, time in self._failed.items() if time > now}
        self._retry_at = min(self._failed.values(), default=math.inf)
        if not any(self._ledger.machines.running[machine] for machine in self._evacuating):
            return []
        plan = self._new_plan(now, math.inf)
        for machine in self._evacuating:
            plan.evacuate(machine)
        return self.begin(plan.moves)

    def round_if_due(self, now: Seconds) -> list[Migrate]:
        if not (every := self._settings.every) or now < self._next_round:
            return []
        self._next_round = (round(now / every, 9) // 1 + 1) * every
        return self.begin(self.plan(now))

    def plan(self, now: Seconds) -> list[Migrate]:
        """Changes nothing. While a task waits, machines are not emptied: it needs their room."""
        plan = self._new_plan(now, now - self._settings.rest)
        first, _ = self._line.first(now, set())
        if first is None:
            plan.empty_machines()
        elif self._is_movable(first) and not self.moving:
            demand = self._ledger.shapes.demands[first.shape]
            if not self._ledger.quotas.blocking(first.user, demand, now):
                plan.make_room(first)
        return plan.moves

    def begin(self, moves: list[Migrate]) -> list[Migrate]:
        ledger = self._ledger
        for move in moves:
            target = self.moving[move.task] = ledger.machines.index(move.target)
            ledger.hold_room(ledger.tasks[move.task], target, 1)
        return moves

    def end(self, task: Task, arrived: bool, now: Seconds) -> None:
        ledger, target = self._ledger, self.moving.pop(task.id)
        ledger.hold_room(task, target, -1)
        task.moved = now
        if arrived:
            ledger.vacate(task, now)
            ledger.occupy(task, ((target,), ()), task.started, now)
        else:
            self._failed[task.id] = now + _RETRY_SECONDS

    def _new_plan(self, now: Seconds, moved_before: Seconds) -> Plan:
        ledger = self._ledger
        ledger.refresh(now)

        def may_move(task: Task) -> bool:
            is_free = task.id not in self.moving and self._failed.get(task.id, now) <= now
            is_rested = task.moved <= moved_before and task.id not in ledger.evicting
            return is_free and is_rested and self._is_movable(task)

        most = self._settings.max_moves - len(self.moving)
        return Plan(ledger, most, self.moving.values(), may_move)

    def _is_movable(self, task: Task) -> bool:
        shapes = self._ledger.shapes
        return shapes.demands[task.shape].nodes == 1 and not shapes.sizes[task.shape].devices
