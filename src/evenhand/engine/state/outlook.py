"""When a machine's tasks are expected to end, by their estimates."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds


@final
class Outlook:
    """A machine's running tasks, sorted by expected end.

    The ends are stored here and not on the task, since a gang's machines update at different times.
    """

    def __init__(self, now: Seconds) -> None:
        # Soonest first.
        self.tasks: list[Task] = []
        self.ends: list[Seconds] = []
        self._as_of = now

    def add(self, task: Task) -> None:
        end = task.expected_end(self._as_of)
        place = self._place_of(task, end)
        self.tasks.insert(place, task)
        self.ends.insert(place, end)

    def remove(self, task: Task) -> None:
        place = self._place_of(task, task.expected_end(self._as_of))
        self.tasks.pop(place)
        self.ends.pop(place)

    def catch_up(self, now: Seconds) -> None:
        self._as_of = now
        while len(self.ends) and self.ends[0] <= now:
            self.ends.pop(0)
            self.add(self.tasks.pop(0))

    def _place_of(self, task: Task, end: Seconds) -> i64:
        low: i64 = 0
        high: i64 = len(self.ends)
        while low < high:
            middle = (low + high) >> 1
            other = self.ends[middle]
            if other < end or (other == end and self.tasks[middle].turn < task.turn):
                low = middle + 1
            else:
                high = middle
        return low
