"""When a machine will have room, going by the time limits of the tasks on it."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict

import numpy as np

from evenhand.engine.machines import Machines
from evenhand.engine.room import Room
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import scan
from evenhand.model.units import Seconds


class _Endings:
    """One machine's tasks that have a deadline, soonest first."""

    def __init__(self) -> None:
        self.times = array("d")
        self.shapes = array("q")
        self.tasks: list[Task] = []


class Deadlines:
    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self.count = 0
        self._machines = machines
        self._shapes = shapes
        self._endings: defaultdict[int, _Endings] = defaultdict(_Endings)

    def add(self, task: Task) -> None:
        if task.deadline < math.inf:
            self.count += 1
            for machine in task.machines:
                endings = self._endings[machine]
                place = bisect_right(endings.times, task.deadline)
                endings.times.insert(place, task.deadline)
                endings.shapes.insert(place, task.shape)
                endings.tasks.insert(place, task)

    def remove(self, task: Task) -> None:
        if task.deadline < math.inf:
            self.count -= 1
            for machine in task.machines:
                endings = self._endings[machine]
                place = endings.tasks.index(task, bisect_left(endings.times, task.deadline))
                del endings.times[place], endings.shapes[place], endings.tasks[place]

    def forecast(self, machine: int, shape: int, earliest: Seconds) -> tuple[Seconds, Room]:
        """The first time from `earliest` on when the shape fits, and the room there is then."""
        machines, sizes, endings = self._machines, self._shapes.sizes, self._endings[machine]
        amounts = machines.free[: machines.counted, machine].copy()
        times, shapes = np.frombuffer(endings.times), np.frombuffer(endings.shapes, np.int64)
        time, ended = _until_amounts_fit(times, shapes, self._shapes.need, shape, earliest, amounts)
        room = Room(amounts.tolist(), machines.devices(machine).tolist())
        if room.devices:
            for task in endings.tasks[:ended]:
                room.give_devices(sizes[task.shape], task.devices_on(machine))
            # Enough GPU in all may still be spread over too many devices.
            for task in endings.tasks[ended:]:
                if task.deadline > time and room.fits(sizes[shape]):
                    break
                time = task.deadline
                room.give(sizes[task.shape], task.devices_on(machine))
        return (time if room.fits(sizes[shape]) else math.inf), room


@scan
def _until_amounts_fit(
    times: Floats, shapes: Ints, need: Ints, wanted: int, time: float, amounts: Ints
) -> tuple[float, int]:
    """Add to `amounts` what ends until they hold `wanted`. Returns that time and how many ended."""
    for index in range(len(times)):
        if times[index] > time:
            fits = True
            for row in range(len(amounts)):
                fits &= need[wanted, row] <= amounts[row]
            if fits:
                return time, index
            time = times[index]
        for row in range(len(amounts)):
            amounts[row] += need[shapes[index], row]
    return time, len(times)
