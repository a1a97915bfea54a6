"""Which machines to reserve for a task that does not fit, and for how long the promise holds."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.reservations import Reservation
from evenhand.engine.state.room import Need
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds

# Enough that a wait for the GPU machines does not leave large CPU jobs unprotected, and few enough
# that a large cluster does not notice the room that stands idle.
_MOST_PROMISES: Final = 4
# A forecast walks a machine's tasks, so only this many machines nearest to fitting get one.
_MOST_FORECASTS: Final = 32


@final
class Backfill:
    def __init__(self, state: State) -> None:
        self._state = state
        self._reservations = state.reservations
        when_blocked = state.policy.when_blocked
        self.most_reservations: i64 = _MOST_PROMISES if state.promises else 0
        if when_blocked == "reserve":
            self.most_reservations = 1

    def holders(self) -> set[User]:
        return {reservation.task.user for reservation in self._reservations.all}

    def has_unreserved_machines(self) -> bool:
        return self._reservations.machine_count < self._state.pool.up_count

    def reserve(self, task: Task, is_overdue: bool, now: Seconds) -> Reservation | None:
        """Keep the unreserved machines that will have room soonest, if there are enough."""
        state, need = self._state, task.shape.need
        machines = self._nearest(need, _MOST_FORECASTS if state.running_with_limits else 0)
        if len(machines) < need.nodes:
            return None
        if len(machines) > need.nodes:
            times = sorted([(each.forecast(need, now)[0], n) for n, each in enumerate(machines)])
            machines = [machines[n] for _, n in times[: need.nodes]]
        reservation = self._reservations.add(task, machines, now)
        reservation.is_protected = is_overdue
        if state.promises:
            reservation.is_firm = is_overdue or reservation.idle_fraction() > 0
        else:
            reservation.is_firm = state.policy.order == "submission"
        return reservation

    def hand_on(self, served: Reservation, now: Seconds) -> None:
        """Give its machines to the next task of the same size, to avoid draining them twice."""
        machines = served.task.machines()
        served.count_idle(now)
        credit = served.idle - (now - served.made if served.is_handed_on else 0.0)
        if credit <= 0 or any(machine.reservation is not None for machine in machines):
            return
        heir: Task | None = None
        holders, demand = self.holders(), served.task.shape.demand
        for user in self._state.queue.users:
            task = user.oldest()
            if task is None or task.shape.need.time_limit > credit or user in holders:
                continue
            is_like = task.shape.demand._replace(time_limit=demand.time_limit) == demand
            if is_like and (heir is None or task.turn < heir.turn):
                heir = task
        if heir is not None:
            reservation = self._reservations.add(heir, machines, now)
            reservation.is_firm = reservation.is_handed_on = True
            reservation.idle = credit

    def review(self, now: Seconds) -> None:
        """As a cycle ends, drop the reservations that are not firm."""
        for reservation in self._reservations.all:
            if not reservation.has_changed:
                continue
            reservation.has_changed = False
            if not reservation.is_firm:
                self._reservations.drop(reservation)
            elif self._state.promises:
                reservation.count_idle(now)
                reservation.idle_rate = reservation.idle_fraction()

    def _nearest(self, need: Need, extra: i64) -> list[MachineState]:
        """Unreserved machines that could hold the need, with the least to free first."""
        nearest: list[MachineState] = []
        gaps: list[float] = []
        most = need.nodes + extra
        for machine in self._state.pool.machines:
            if machine.reservation is not None or not machine.could_hold(need):
                continue
            gap = machine.part_to_free(need)
            place = len(gaps)
            while place and gap < gaps[place - 1]:
                place -= 1
            if place < most:
                nearest.insert(place, machine)
                gaps.insert(place, gap)
            if len(gaps) > most:
                nearest.pop()
                gaps.pop()
        return nearest
