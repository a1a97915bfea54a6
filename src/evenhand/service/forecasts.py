"""Expected starts, worked out in a thread so that scheduling does not wait for them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from evenhand.engine.explain.forecast import Line
from evenhand.protocol.messages import Job
from evenhand.service.controller import Controller
from evenhand.service.identity import Caller
from evenhand.service.store.records import Task

_QUICK_SECONDS = 0.05
# A slow forecast is used for this many times as long as it took.
_REUSE = 10


class Forecasts:
    """One is made only when it is asked for, and all who ask meanwhile share it."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._latest: asyncio.Task[Line] | None = None
        self._took = 0.0

    async def line(self) -> Line:
        if self._latest is None or (self._latest.done() and not self._is_fresh(self._latest)):
            self._latest = asyncio.create_task(self._play())
        return await asyncio.shield(self._latest)

    async def shown(self, tasks: Sequence[Task], caller: Caller) -> list[Job]:
        """As the caller may see them, with a forecast for each that is in line."""
        engine = self._controller.lifecycle.engine
        in_line = {task.key for task in tasks if engine.is_waiting(task.key)}
        jobs = [caller.view(task.job) for task in tasks]
        if not in_line:
            return jobs
        line = await self.line()
        return [
            replace(job, forecast=line.of(task.key)) if task.key in in_line else job
            for task, job in zip(tasks, jobs, strict=True)
        ]

    def _is_fresh(self, latest: asyncio.Task[Line]) -> bool:
        if self._took < _QUICK_SECONDS or latest.exception():
            return False
        return self._controller.now() - latest.result().time < _REUSE * self._took

    async def _play(self) -> Line:
        began = time.monotonic()
        line = Line(self._controller.lifecycle.engine, self._controller.now())
        await asyncio.to_thread(line.play)
        self._took = time.monotonic() - began
        return line
