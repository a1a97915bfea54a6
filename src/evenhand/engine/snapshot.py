"""Copies of the engine for trying one pass, at a cost that does not grow with the queue."""

import io
import pickle
from collections.abc import Callable
from functools import cache
from typing import Any

import cloudpickle

from evenhand.engine.core import Engine
from evenhand.engine.tasks import Task


def snapshot(engine: Engine, kept: Task) -> Callable[[], Engine]:
    """Each call makes a copy. It lacks the tasks that no single pass could reach, except `kept`."""
    ledger = engine.ledger
    machines = ledger.machines
    free = machines.free[: machines.counted].clip(0).sum(axis=1).tolist()

    @cache
    def depth(shape: int) -> int:
        """As many as could start, one that is then blocked, and one in case `kept` is taken out."""
        needs = zip(free, ledger.shapes.sizes[shape].amounts, strict=True)
        return 2 + min(int(room // need) for room, need in needs if need)

    queue = ledger.queue.shortened(depth, kept)
    waiting = [task for lane in queue["_tasks"] for task in lane]
    replaced = {
        id(ledger): {"tasks": {task.id: task for task in waiting} | ledger.running()},
        id(ledger.queue): queue,
    }
    if ledger.ageing:
        replaced[id(ledger.ageing)] = ledger.ageing.shortened(waiting)
    content = io.BytesIO()
    _Pickler(content, replaced).dump(engine)
    return lambda: pickle.loads(content.getvalue())


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, replaced: dict[int, dict[str, Any]]) -> None:
        super().__init__(file)
        self._replaced = replaced

    def reducer_override(self, part: object) -> Any:
        if id(part) in self._replaced:
            return object.__new__, (type(part),), vars(part) | self._replaced[id(part)]
        return super().reducer_override(part)
