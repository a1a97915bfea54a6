"""Expected starts, worked out in a thread so that scheduling does not wait for them."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from evenhand.engine.explain.forecast import Line
from evenhand.model.explanation import Forecast
from evenhand.service.records import Task
from evenhand.service.scheduling.controller import Controller


class Reuse(NamedTuple):
    quick: float
    """One that takes fewer seconds is made anew each time."""
    factor: float
    """A slower one is used for this many times as long as it took."""
    oldest: float


ON_REQUEST = Reuse(0.05, 10, 60)
# Pages ask by themselves, all day.
FOR_OPEN_PAGES = Reuse(0.01, 100, 300)


class Forecasts:
    """One is made only when it is asked for, and all who ask meanwhile share it."""

    def __init__(self, controller: Controller, reuse: Reuse = ON_REQUEST) -> None:
        self._controller, self._reuse = controller, reuse
        self._playing: asyncio.Task[Line] | None = None
        self._last: Line | None = None
        self._took = 0.0

    async def line(self) -> Line:
        if self._last and self._is_fresh(self._last):
            return self._last
        return await asyncio.shield(self._refresh())

    async def latest(self) -> Line:
        """It does not wait for a slow one while it has the last."""
        line = self._last
        if not (line and self._is_slow() and self._age(line) < self._reuse.oldest):
            return await self.line()
        if not self._is_fresh(line):
            self._refresh()
        return line

    async def of(self, tasks: Sequence[Task]) -> dict[int, Forecast]:
        """For those in line."""
        engine = self._controller.scheduler.engine
        if not (in_line := [task for task in tasks if engine.is_waiting(task.key)]):
            return {}
        line = await self.latest()
        return {task.key: line.of(task.key) for task in in_line if (task.queued or 0) <= line.time}

    def _is_slow(self) -> bool:
        return self._took >= self._reuse.quick

    def _is_fresh(self, line: Line) -> bool:
        lasts = min(self._reuse.factor * self._took, self._reuse.oldest)
        return self._is_slow() and self._age(line) < lasts

    def _age(self, line: Line) -> float:
        return self._controller.now() - line.time

    def _refresh(self) -> asyncio.Task[Line]:
        if self._playing is None or self._playing.done():
            self._playing = asyncio.create_task(self._play())
        return self._playing

    async def _play(self) -> Line:
        began = time.monotonic()
        line = Line(self._controller.scheduler.engine, self._controller.now())
        await asyncio.to_thread(line.play)
        self._last, self._took = line, time.monotonic() - began
        return line
