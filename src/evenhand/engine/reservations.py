"""Machines kept for a task that does not fit yet, and what may still pass it there."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field

from evenhand.engine import kernels
from evenhand.engine.machines import Machines
from evenhand.engine.room import Room, Size
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.units import Seconds

# The forecast is made in Python, so only for this many machines that are nearest to fitting.
_MOST_FORECASTS = 32


@dataclass(slots=True, eq=False)
class Reservation:
    task: Task
    machines: tuple[int, ...]
    firm: bool = False
    """Otherwise it lasts for one pass, and the next is free to choose another task."""
    protected: bool = False
    """Reclaim may not take its machines."""
    reclaimed: bool = False
    start: Seconds = math.inf
    """When the running tasks' time limits leave room. Infinite if they do not tell."""
    leftover: dict[int, Room] = field(default_factory=dict)
    """What the task will leave free on each machine at that time."""


class Reservations:
    """A machine has at most one. Others may start there if they end in time or fit beside it."""

    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self.by_task: dict[int, Reservation] = {}
        self.by_machine: dict[int, Reservation] = {}
        self._machines = machines
        self._shapes = shapes
        self._deadlines: defaultdict[int, list[tuple[Seconds, int]]] = defaultdict(list)
        self._with_deadline = 0

    def reserve(self, task: Task, now: Seconds) -> Reservation | None:
        """Keep the unreserved machines that will have room soonest, if there are enough."""
        machines, shapes = self._machines, self._shapes
        nodes, size = shapes.demands[task.shape].nodes, shapes.sizes[task.shape]
        most = nodes + (_MOST_FORECASTS if self._with_deadline else 0)
        nearest = kernels.nearest_machines(
            shapes.need,
            shapes.terms,
            task.shape,
            machines.free,
            machines.capacity,
            machines.sites,
            machines.up,
            most,
        ).tolist()
        if len(nearest) < nodes:
            return None
        if len(nearest) > nodes:
            nearest.sort(key=lambda machine: self._forecast(machine, size, now)[0])
        return self.keep(task, tuple(nearest[:nodes]), now)

    def keep(self, task: Task, machines: tuple[int, ...], now: Seconds) -> Reservation:
        reservation = self.by_task[task.id] = Reservation(task, machines)
        self.by_machine |= dict.fromkeys(machines, reservation)
        self._plan(reservation, now)
        return reservation

    def drop(self, reservation: Reservation) -> None:
        del self.by_task[reservation.task.id]
        for machine in reservation.machines:
            del self.by_machine[machine]
            self._machines.lift_hold(machine)

    def refresh(self, now: Seconds) -> None:
        """Plan again where tasks have ended or machines have gone."""
        machines = self._machines
        if machines.freed_set.isdisjoint(self.by_machine):
            return
        for reservation in list(self.by_task.values()):
            if not all(machines.up[machine] for machine in reservation.machines):
                self.drop(reservation)
            elif not machines.freed_set.isdisjoint(reservation.machines):
                self._plan(reservation, now)
                for machine in reservation.machines:
                    machines.mark_freed(machine)

    def has_begun(self, reservation: Reservation) -> bool:
        """Whether some of what the task lacks is already standing idle for it."""
        need = self._shapes.sizes[reservation.task.shape].amounts
        return any(
            all(free > 0 for free, n in zip(self._machines.room(m).amounts, need, strict=True) if n)
            for m in reservation.machines
        )

    def room_for(self, machine: int, ends: Seconds) -> Room:
        """What a task that may run until `ends` can have of the machine."""
        room = self._machines.room(machine)
        reservation = self.by_machine.get(machine)
        if reservation is None or ends <= self._machines.sites["until"][machine]:
            return room
        return room.within(reservation.leftover[machine])

    def started(self, task: Task) -> None:
        self._note_deadline(task)
        for machine in task.machines:
            if reservation := self.by_machine.get(machine):
                if task.deadline > _passers_end_by(reservation):
                    size = self._shapes.sizes[task.shape]
                    reservation.leftover[machine].give(size, task.devices_on(machine), -1)
                self._hold(reservation, machine)

    def ended(self, task: Task) -> None:
        if task.deadline < math.inf:
            self._with_deadline -= 1
            for machine in task.machines:
                deadlines = self._deadlines[machine]
                del deadlines[bisect_left(deadlines, (task.deadline, task.id))]

    def ends_sooner(self, task: Task, deadline: Seconds) -> None:
        self.ended(task)
        task.deadline = min(task.deadline, deadline)
        self._note_deadline(task)

    def _note_deadline(self, task: Task) -> None:
        if task.deadline < math.inf:
            self._with_deadline += 1
            for machine in task.machines:
                insort(self._deadlines[machine], (task.deadline, task.id))

    def _plan(self, reservation: Reservation, now: Seconds) -> None:
        size = self._shapes.sizes[reservation.task.shape]
        forecasts = {
            machine: self._forecast(machine, size, now) for machine in reservation.machines
        }
        start = reservation.start = max(time for time, _ in forecasts.values())
        for machine, (time, room) in forecasts.items():
            if start == math.inf:
                room = self._machines.room(machine)
            elif time < start:
                room = self._forecast(machine, size, start)[1]
            room.keep_for(size)
            reservation.leftover[machine] = room
            self._hold(reservation, machine)

    def _hold(self, reservation: Reservation, machine: int) -> None:
        spare = self._machines.room(machine).within(reservation.leftover[machine])
        self._machines.hold(machine, _passers_end_by(reservation), spare)

    def _forecast(self, machine: int, size: Size, earliest: Seconds) -> tuple[Seconds, Room]:
        """The first time from `earliest` on when the size fits, and the room that there is then."""
        room, running, sizes = (
            self._machines.room(machine),
            self._machines.running[machine],
            self._shapes.sizes,
        )
        time = earliest
        for deadline, id in self._deadlines[machine]:
            if deadline > time:
                if room.fits(size):
                    return time, room
                time = deadline
            task = running[id]
            room.give(sizes[task.shape], task.devices_on(machine))
        return (time if room.fits(size) else math.inf), room


def _passers_end_by(reservation: Reservation) -> Seconds:
    """If the start is unknown it could be at any moment, so no task ends in time."""
    return reservation.start if reservation.start < math.inf else -math.inf
