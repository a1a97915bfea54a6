"""Machines kept for a task that does not fit yet, and what may still pass it there."""

import math
from dataclasses import dataclass, field

from evenhand.engine import kernels
from evenhand.engine.deadlines import Deadlines
from evenhand.engine.machines import Machines
from evenhand.engine.room import Room
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.units import Seconds

# Each forecast is a call from Python, so only this many machines nearest to fitting get one.
_MOST_FORECASTS = 32


@dataclass(slots=True, eq=False)
class Reservation:
    task: Task
    machines: tuple[int, ...]
    made: Seconds
    firm: bool = False
    """Otherwise it lasts for one pass, and the next is free to choose another task."""
    protected: bool = False
    """Reclaim may not take its machines."""
    reclaimed: bool = False
    handed_on: bool = False
    start: Seconds = math.inf
    """When the running tasks' time limits leave room. Infinite if they do not tell."""
    leftover: dict[int, Room] = field(default_factory=dict)
    """What the task will leave free on each machine at that time."""
    idle: Seconds = 0.0
    """The room that has stood idle for the task, as seconds of all that it needs."""
    idle_rate: float = 0.0
    counted_at: Seconds = 0.0

    def count_idle(self, now: Seconds) -> None:
        self.idle += self.idle_rate * (now - self.counted_at)
        self.counted_at = now


class Reservations:
    """A machine has at most one. Others may start there if they end in time or fit beside it."""

    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self.by_task: dict[int, Reservation] = {}
        self.by_machine: dict[int, Reservation] = {}
        self.changed: dict[Reservation, None] = {}
        """Those that are new, or whose machines have changed, since the last pass ended."""
        self._machines = machines
        self._shapes = shapes
        self._deadlines = Deadlines(machines, shapes)

    def reserve(self, task: Task, now: Seconds) -> Reservation | None:
        """Keep the unreserved machines that will have room soonest, if there are enough."""
        machines, shapes = self._machines, self._shapes
        nodes = shapes.demands[task.shape].nodes
        most = nodes + (_MOST_FORECASTS if self._deadlines.count else 0)
        nearest = kernels.nearest_machines(
            shapes.need,
            shapes.terms,
            task.shape,
            machines.free,
            machines.capacity,
            machines.outside,
            machines.sites,
            machines.up,
            most,
        ).tolist()
        if len(nearest) < nodes:
            return None
        if len(nearest) > nodes:
            nearest.sort(key=lambda machine: self._deadlines.forecast(machine, task.shape, now)[0])
        return self.keep(task, tuple(nearest[:nodes]), now)

    def keep(self, task: Task, machines: tuple[int, ...], now: Seconds) -> Reservation:
        reservation = self.by_task[task.id] = Reservation(task, machines, now)
        self.by_machine |= dict.fromkeys(machines, reservation)
        self._plan(reservation, now)
        return reservation

    def drop(self, reservation: Reservation) -> None:
        del self.by_task[reservation.task.id]
        self.changed.pop(reservation, None)
        for machine in reservation.machines:
            del self.by_machine[machine]
            self._machines.lift_hold(machine)

    def refresh(self, now: Seconds, machines_changed: bool) -> None:
        """Plan again where tasks have ended or machines have gone."""
        machines = self._machines
        if machines.freed_set.isdisjoint(self.by_machine):
            return
        for reservation in list(self.by_task.values()):
            if machines.freed_set.isdisjoint(reservation.machines):
                continue
            if machines_changed and not self._could_be_met(reservation):
                self.drop(reservation)
            else:
                self._plan(reservation, now)
                for machine in reservation.machines:
                    machines.mark_freed(machine)

    def idle_fraction(self, reservation: Reservation) -> float:
        """How much of what the task needs is standing idle for it."""
        need, free, rows = self._shapes.need, self._machines.free, self._machines.counted
        total = 0.0
        for machine in reservation.machines:
            total += kernels.idle_fraction(need, reservation.task.shape, free, rows, machine)
        return total / len(reservation.machines)

    def room_for(self, machine: int, ends: Seconds) -> Room:
        """What a task that may run until `ends` can have of the machine."""
        room = self._machines.room(machine)
        reservation = self.by_machine.get(machine)
        if reservation is None or ends <= self._machines.sites["until"][machine]:
            return room
        return room.within(reservation.leftover[machine])

    def started(self, task: Task) -> None:
        self._deadlines.add(task)
        for machine in task.machines:
            if reservation := self.by_machine.get(machine):
                if task.deadline > _passers_end_by(reservation):
                    size = self._shapes.sizes[task.shape]
                    reservation.leftover[machine].give(size, task.devices_on(machine), -1)
                self._hold(reservation, machine)

    def ended(self, task: Task) -> None:
        self._deadlines.remove(task)

    def ends_sooner(self, task: Task, deadline: Seconds) -> None:
        self.ended(task)
        task.deadline = min(task.deadline, deadline)
        self._deadlines.add(task)

    def _could_be_met(self, reservation: Reservation) -> bool:
        need = self._shapes.need[reservation.task.shape]
        return all(self._machines.could_hold(machine, need) for machine in reservation.machines)

    def _plan(self, reservation: Reservation, now: Seconds) -> None:
        shape, forecast = reservation.task.shape, self._deadlines.forecast
        forecasts = {machine: forecast(machine, shape, now) for machine in reservation.machines}
        start = reservation.start = max(time for time, _ in forecasts.values())
        for machine, (time, room) in forecasts.items():
            if start == math.inf:
                room = self._machines.room(machine)
            elif time < start:
                room = forecast(machine, shape, start)[1]
            room.keep_for(self._shapes.sizes[shape])
            reservation.leftover[machine] = room
            self._hold(reservation, machine)

    def _hold(self, reservation: Reservation, machine: int) -> None:
        spare = self._machines.room(machine).within(reservation.leftover[machine])
        self._machines.hold(machine, _passers_end_by(reservation), spare)
        self.changed[reservation] = None


def _passers_end_by(reservation: Reservation) -> Seconds:
    """If the start is unknown it could be at any moment, so no task ends in time."""
    return reservation.start if reservation.start < math.inf else -math.inf
