"""Expected starts, worked out in a thread so that scheduling does not wait for them."""

import asyncio
import time
from collections.abc import Sequence

from evenhand.engine.explain.forecast import Line
from evenhand.model.explanation import Forecast
from evenhand.service.records import Task
from evenhand.service.scheduling.controller import Controller

_QUICK_SECONDS = 0.05
# A slow forecast is used for this many times as long as it took.
_REUSE = 10
_OLDEST_SECONDS = 60.0


class Forecasts:
    """One is made only when it is asked for, and all who ask meanwhile share it."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._playing: asyncio.Task[Line] | None = None
        self._last: Line | None = None
        self._took = 0.0

    async def line(self) -> Line:
        if self._last and self._is_slow() and self._age(self._last) < _REUSE * self._took:
            return self._last
        return await asyncio.shield(self._refresh())

    async def of(self, tasks: Sequence[Task]) -> dict[int, Forecast]:
        """For those in line. A listing does not wait for a slow one while it has the last."""
        engine = self._controller.scheduler.engine
        if not (in_line := [task for task in tasks if engine.is_waiting(task.key)]):
            return {}
        line = self._last
        if not (line and self._is_slow() and self._age(line) < _OLDEST_SECONDS):
            line = await self.line()
        elif self._age(line) >= _REUSE * self._took:
            self._refresh()
        return {task.key: line.of(task.key) for task in in_line if (task.queued or 0) <= line.time}

    def _is_slow(self) -> bool:
        return self._took >= _QUICK_SECONDS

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
