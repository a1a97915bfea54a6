"""Machines kept for a task that does not fit yet, and what may be backfilled there."""

from __future__ import annotations

import math
from typing import final

from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.pool import Pool
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds


@final
class Reservation:
    def __init__(
        self, task: Task, machines: list[MachineState], made_at: Seconds, move_interval: Seconds
    ) -> None:
        self.task = task
        self.machines = machines
        self.made_at = made_at
        # When the running tasks' time limits leave room. Infinite if they do not tell.
        self.start = math.inf
        # A firm reservation outlasts its cycle. Otherwise the next may choose another task.
        self.is_firm = False
        # It is kept whatever it costs, and reclaim may not take its machines.
        self.is_protected = False
        # Reclaim made it, for the room that its evictions free.
        self.is_reclaimed = False
        # It took over the machines of a reserved task that has started.
        self.is_handed_on = False
        # When it next looks for better machines, and the time between such looks.
        self.move_at = made_at + move_interval
        self.move_interval = move_interval
        # When a drain is next checked, and dropped unless its room is still expected soon.
        self.cheap_until = math.inf
        # When the whole queue was last searched for tasks to backfill by their estimates.
        self.searched_at = -math.inf
        # It is new, or its machines have changed, since the last cycle ended.
        self.has_changed = True
        # The room that has stood idle for the task, as seconds of all that it needs.
        self.idle = 0.0
        self.idle_rate = 0.0
        self.idle_counted_at = 0.0

    def is_drain(self) -> bool:
        return self.start == math.inf

    def is_for_age(self) -> bool:
        """Whether it was made for a starving task, or for one that an admin has put first."""
        return self.is_protected and not self.is_reclaimed

    def backfill_deadline(self) -> Seconds:
        """When a backfilled task must end by. A drain may finish at any time, so none can."""
        return self.start if self.start < math.inf else -math.inf

    def count_idle(self, now: Seconds) -> None:
        self.idle += self.idle_rate * (now - self.idle_counted_at)
        self.idle_counted_at = now

    def idle_fraction(self) -> float:
        """How much of what the task needs is standing idle for it, by the scarcest resource."""
        asked, total = self.task.shape.need.amounts, 0.0
        for machine in self.machines:
            least = 1.0
            for row in range(len(asked)):
                if asked[row]:
                    least = min(least, float(machine.free.amounts[row]) / float(asked[row]))
            total += max(least, 0.0)
        return total / len(self.machines)

    def plan(self, now: Seconds) -> None:
        """Work out when the task can start, and what it will leave free on each machine."""
        need, start = self.task.shape.need, now
        for machine in self.machines:
            time, machine.leftover = machine.forecast(need, now)
            start = max(start, time)
        for machine in self.machines:
            if start == math.inf:
                machine.leftover = machine.free.copy()
            elif len(self.machines) > 1:
                machine.leftover = machine.forecast(need, start)[1]
            machine.leftover.set_aside(need)
        self.start, self.has_changed = start, True


@final
class Reservations:
    """All reservations, at most one on a machine.

    Other tasks may be backfilled there if they end in time or fit beside the reserved one.
    """

    def __init__(self, pool: Pool, first_move_interval: Seconds) -> None:
        # Oldest first.
        self.all: list[Reservation] = []
        self._pool = pool
        self._first_move_interval = first_move_interval

    def of(self, task: Task) -> Reservation | None:
        for reservation in self.all:
            if reservation.task is task:
                return reservation
        return None

    def contending_for(self, machine: MachineState) -> list[Reservation]:
        """The reservations whose tasks could use the machine."""
        return [each for each in self.all if machine.could_hold(each.task.shape.need)]

    def add(self, task: Task, machines: list[MachineState], now: Seconds) -> Reservation:
        reservation = Reservation(task, machines, now, self._first_move_interval)
        self.all.append(reservation)
        for machine in machines:
            machine.reservation = reservation
            self._pool.changed(machine)
        reservation.plan(now)
        return reservation

    def drop(self, reservation: Reservation) -> None:
        self.all = [each for each in self.all if each is not reservation]
        for machine in reservation.machines:
            machine.reservation = None
            self._pool.changed(machine)
            self._pool.openings.gained_room(machine)

    def drop_on(self, machines: list[MachineState]) -> None:
        for machine in machines:
            if machine.reservation is not None:
                self.drop(machine.reservation)

    def drop_for(self, task: Task) -> None:
        while (reservation := self.of(task)) is not None:
            self.drop(reservation)

    def drop_all_but_firm(self) -> None:
        for reservation in self.all:
            reservation.has_changed = False
            if not reservation.is_firm:
                self.drop(reservation)

    def replan(self, now: Seconds) -> None:
        """Plan again where tasks have ended, and give up where machines have gone."""
        for reservation in self.all:
            need = reservation.task.shape.need
            if not any(machine.is_opening for machine in reservation.machines):
                continue
            if all(machine.could_hold(need) for machine in reservation.machines):
                reservation.plan(now)
                for each in reservation.machines:
                    self._pool.openings.gained_room(each)
            else:
                self.drop(reservation)

    def backfilled(self, task: Task, machine: MachineState) -> None:
        """Charge a task that has started here to the leftover, unless it ends in time."""
        reservation = machine.reservation
        if reservation is not None:
            reservation.has_changed = True
            if task.deadline > reservation.backfill_deadline():
                machine.leftover.add(task.shape.need, task.devices_on(machine), -1)
