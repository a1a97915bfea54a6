"""Backfill by estimates, on machines where no time limit tells when the room will come."""

from __future__ import annotations

import math
from typing import Final, final

from evenhand.engine.state.lanes import Lane, LaneTest
from evenhand.engine.state.machines import MachineState, expected_start
from evenhand.engine.state.reservations import Reservation
from evenhand.engine.state.room import Need, Room
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds

# In units of `patience`: when a running task counts as long, and when `margin` has doubled.
_LONG: Final = 0.5
_MARGIN_DOUBLES: Final = 10.0
_SEARCH_SECONDS: Final = 60.0
# How many of each user's lanes that have room are tried for backfill, earliest first.
_MOST_TRIES: Final = 8


def settled_by(state: State, since: Seconds, now: Seconds) -> Seconds:
    """The latest start of a task that counts as a lasting obstacle to a drain begun `since`.

    Such a task has run for half the drain's life, or for half of `patience`. A drain allows
    backfill only while one is in its way. Otherwise backfilled tasks could keep it waiting for
    ever.
    """
    return now - min((now - since) / 2, _LONG * state.patience)


def backfill_estimate(task: Task) -> Seconds:
    """The task's estimate, or its time limit if its user has no run to estimate from."""
    return task.run_time_estimate() if task.user.run_times.recent else task.shape.need.time_limit


def margin(state: State, since: Seconds, now: Seconds) -> float:
    """The factor on a backfill estimate. It grows, so that low estimates cannot stall a drain."""
    return math.pow(2.0, min((now - since) / (_MARGIN_DOUBLES * state.patience), 64.0))


@final
class Gap:
    """The room on a drain's machines until its task is expected to start, and what that leaves."""

    def __init__(self, state: State, drain: Reservation, now: Seconds) -> None:
        need, machines = drain.task.shape.need, drain.machines
        self.drain = drain
        self.margin = margin(state, drain.made_at, now)
        self.end = expected_start(machines, need, math.inf, now) if len(machines) > 1 else now
        self.leftovers: dict[MachineState, Room] = {}
        for machine in machines:
            self.end, room = machine.expect(need, self.end, math.inf, now)
            room.set_aside(need)
            self.leftovers[machine] = room


@final
class _HasRoom(LaneTest):
    """Lanes that have room on one of the machines, ignoring reservations."""

    def __init__(self, machines: list[MachineState]) -> None:
        self._machines = machines

    def may_accept(self, floor: Need, first: Task) -> bool:
        return any(machine.has_room(floor) for machine in self._machines)


@final
class Drains:
    """Backfills the drains: reservations that wait for tasks with no time limit."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._gaps: list[Gap] = []

    def candidates(self, now: Seconds) -> list[Lane]:
        """Lanes that have room on a drain's machines, with the shortest estimate first."""
        state = self._state
        drains = [each for each in state.reservations.all if each.is_drain()]
        lanes = self._lanes_with_room(drains, now)
        if not lanes:
            return lanes
        self._gaps = [Gap(state, each, now) for each in drains if self._allows_backfill(each, now)]
        if not self._gaps:
            return []
        ranks = [(each.first().run_time_estimate(), each.turn, n) for n, each in enumerate(lanes)]
        return [lanes[n] for _, _, n in sorted(ranks)]

    def machines_for(self, task: Task, now: Seconds) -> list[MachineState]:
        """The machines where the task is not expected to delay a reserved one."""
        state, need = self._state, task.shape.need
        machines: list[MachineState] = []
        estimate = backfill_estimate(task)
        for gap in self._gaps:
            ends_in_time = now + estimate * gap.margin <= gap.end
            for machine, leftover in gap.leftovers.items():
                fits = machine.has_room(need) and machine.reservation is gap.drain
                if fits and (ends_in_time or machine.free.fits_within(leftover, need)):
                    machines.append(machine)
        if machines and need.nodes > 1:
            found = set(machines)
            machines += [m for m in state.pool.machines if m.takes(need, now) and m not in found]
        return machines

    def backfilled(self, task: Task, now: Seconds) -> None:
        """Charge a task that has started to the leftovers of the gaps that it will outlast."""
        estimate = backfill_estimate(task)
        for gap in self._gaps:
            if now + estimate * gap.margin > gap.end:
                for machine in task.machines():
                    if machine in gap.leftovers:
                        gap.leftovers[machine].add(task.shape.need, task.devices_on(machine), -1)

    def _lanes_with_room(self, drains: list[Reservation], now: Seconds) -> list[Lane]:
        """Lanes that fit on the drains. Where one was just searched, only new lanes are tried."""
        state = self._state
        changed: list[MachineState] = []
        for drain in drains:
            if drain.has_changed or now >= drain.searched_at + _SEARCH_SECONDS:
                drain.searched_at = now
                changed += drain.machines
        lanes: list[Lane] = []
        if changed:
            test = _HasRoom(changed)
            for user in state.queue.users:
                user.in_line.collect_earliest(test, _MOST_TRIES, lanes)
        for task in state.queue.newcomers:
            lane = task.user.lanes.get(task.shape) if task.spot is None else None
            if lane is None or lane.first() is not task or lane in lanes:
                continue
            if any(machine.has_room(lane.need) for drain in drains for machine in drain.machines):
                lanes.append(lane)
        return lanes

    def _allows_backfill(self, drain: Reservation, now: Seconds) -> bool:
        need, since = drain.task.shape.need, settled_by(self._state, drain.made_at, now)
        return any(machine.is_blocked_since(need, since) for machine in drain.machines)
