"""Tasks that have waited too long to be left to shares alone."""

import math
from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any

from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.amounts import Amounts
from evenhand.model.units import Seconds


class Ageing:
    """Only a user's oldest task can be overdue, and only while they run none of its size.

    So a long backlog keeps moving, but cannot bend the weights or shut a newcomer out.
    """

    def __init__(self, patience: Seconds, shapes: Shapes) -> None:
        self._patience = patience
        self._shapes = shapes
        self._waiting: defaultdict[int, OrderedDict[int, Task]] = defaultdict(OrderedDict)
        self._oldest: list[tuple[int, Task]] = []
        self._running = defaultdict[tuple[int, Amounts], int](int)
        self._last_jump: dict[int, tuple[int, Seconds]] = {}

    def add(self, task: Task) -> None:
        tasks = self._waiting[task.user]
        oldest = next(iter(tasks), None)
        tasks[task.turn] = task
        if oldest is None or task.turn < oldest:
            tasks.move_to_end(task.turn, last=False)
            self._replace_oldest(oldest, task)

    def remove(self, task: Task) -> None:
        tasks = self._waiting[task.user]
        was_oldest = next(iter(tasks)) == task.turn
        del tasks[task.turn]
        if was_oldest:
            self._replace_oldest(task.turn, next(iter(tasks.values()), None))

    def book(self, task: Task, sign: int) -> None:
        self._running[task.user, self._shapes.demands[task.shape].amounts] += sign

    def overdue(
        self, rival: Task, now: Seconds, passed: Container[int], paused: Callable[[Task], bool]
    ) -> Task | None:
        """The overdue task that goes before `rival`, who is first by shares. It may be `rival`."""
        for _, task in self._oldest:
            if now - task.submitted <= self._patience:
                break
            like = task.user, self._shapes.demands[task.shape].amounts
            if task.user in passed or self._running[like] or paused(task):
                continue
            if task is rival:
                return task
            turn, time = self._last_jump.get(task.user, (0, -math.inf))
            if turn != task.turn:
                if rival.submitted <= time:
                    # The user's last overdue task has already gone before this rival.
                    break
                self._last_jump[task.user] = task.turn, now
            return task
        return None

    def oldest_like(self, task: Task, longest: Seconds) -> Iterator[Task]:
        """Users' oldest tasks that ask for just what this one does, and for no longer than that."""
        demands = self._shapes.demands
        for _, other in self._oldest:
            limit = demands[other.shape].time_limit or math.inf
            if limit <= longest and demands[other.shape] == demands[task.shape]._replace(
                time_limit=limit
            ):
                yield other

    def shortened(self, kept: list[Task]) -> dict[str, Any]:
        """The state to replace in a copy that has only these waiting tasks."""
        waiting: defaultdict[int, OrderedDict[int, Task]] = defaultdict(OrderedDict)
        oldest = (task for _, task in self._oldest)
        for task in (*oldest, *sorted(kept, key=lambda task: task.turn)):
            waiting[task.user][task.turn] = task
        return {"_waiting": waiting}

    def _replace_oldest(self, turn: int | None, task: Task | None) -> None:
        if turn is not None:
            del self._oldest[bisect_left(self._oldest, (turn,))]
        if task:
            insort(self._oldest, (task.turn, task))
