"""The upkeep of `balanced`'s reservations: giving them up, moving them and handing them on."""

from __future__ import annotations

import math
from typing import Final, final

from evenhand.engine.policies.caps import Caps
from evenhand.engine.policies.claims import Claims
from evenhand.engine.policies.reserver import MachineTest, Reserver
from evenhand.engine.state.lanes import Lane, LaneTest
from evenhand.engine.state.machines import MachineState, expected_start, promised_start
from evenhand.engine.state.reservations import Reservation
from evenhand.engine.state.room import Need
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds

# A successor's longest estimate, as a multiple of the time that the machines stood idle.
_SUCCESSOR_MAY_RUN: Final = 3.0
# How many of each user's lanes are tried as a successor, earliest first.
_MOST_TRIES: Final = 8


@final
class Upkeep:
    def __init__(self, state: State, reserver: Reserver, claims: Claims, caps: Caps) -> None:
        self._state = state
        self._reservations = state.reservations
        self._reserver = reserver
        self._claims = claims
        self._caps = caps

    def reconsider(self, now: Seconds) -> None:
        """Drop the drains whose room is no longer expected soon, and move those that are stuck."""
        for reservation in self._reservations.all:
            if reservation.has_changed or reservation.cheap_until <= now:
                reservation.cheap_until = self._cheap_until(reservation, now)
            if reservation.cheap_until <= now:
                self._reservations.drop(reservation)
            elif (
                reservation.move_at <= now
                and not reservation.is_reclaimed
                and not reservation.task.is_first()
            ):
                self._move_if_stuck(reservation, now)

    def yield_to_starving(self, now: Seconds) -> bool:
        """Offer each drain's idle room to starving tasks. True if one of them reserved."""
        for reservation in self._reservations.all:
            if reservation.is_drain() and self._claims.reserve_for_starving(
                reservation.machines[0], None, now
            ):
                return True
        return False

    def review(self, now: Seconds) -> None:
        """As a cycle ends, count the idle room, and set when each drain is next checked."""
        state = self._state
        for reservation in self._reservations.all:
            if reservation.has_changed and reservation.is_firm:
                reservation.count_idle(now)
                reservation.idle_rate = reservation.idle_fraction()
                reservation.cheap_until = max(self._cheap_until(reservation, now), now + 1)
            state.recheck_at = min(state.recheck_at, reservation.cheap_until)

    def served(self, reservation: Reservation, now: Seconds) -> None:
        """A reserved task has started: rest its machines, and hand them on if they stood idle."""
        if reservation.is_for_age():
            names = [machine.name for machine in reservation.machines]
            self._state.machine_rests.begin(names, reservation.task, now)
        reservation.count_idle(now)
        credit = reservation.idle - (now - reservation.made_at if reservation.is_handed_on else 0.0)
        if credit > 0:
            self._hand_on(reservation.task, credit, now)

    def _hand_on(self, served: Task, credit: Seconds, now: Seconds) -> None:
        """Reserve the machines for the largest similar task, to avoid draining them twice.

        `credit` is the idle time that emptying them cost, less what earlier successors have used.
        """
        lanes: list[Lane] = []
        test = _Successor(self._state, served, credit)
        for user in self._state.queue.users:
            lane = user.in_line.earliest_accepted(test, _MOST_TRIES, None)
            if lane is not None:
                lanes.append(lane)
        if not lanes:
            return
        ranks = [(-self._state.pool.size(each.need), each.turn, n) for n, each in enumerate(lanes)]
        successor = lanes[min(ranks)[2]].first()
        if self._caps.holds_back(successor, now):
            return
        machines = self._reserver.soonest(successor.shape.need, _MachinesOf(served), now)
        if machines and not self._claims.are_claimed_earlier(machines, successor, now):
            reservation = self._reservations.add(successor, machines, now)
            reservation.is_firm = reservation.is_handed_on = True
            reservation.idle = credit

    def _cheap_until(self, reservation: Reservation, now: Seconds) -> Seconds:
        """When a drain should finish, or `now` if not soon. Infinite if it is kept regardless."""
        if reservation.is_protected or reservation.is_handed_on or not reservation.is_drain():
            return math.inf
        need, latest = reservation.task.shape.need, now + self._state.soon
        start = expected_start(reservation.machines, need, latest, now)
        return now if start == math.inf else start if start > now else math.inf

    def _move_if_stuck(self, held: Reservation, now: Seconds) -> None:
        """Move a reservation that older tasks still block to machines where none does."""
        task, need = held.task, held.task.shape.need
        held.move_at = now + held.move_interval
        if not any(machine.is_blocked_since(need, held.made_at) for machine in held.machines):
            return
        machines = self._reserver.soonest(need, _ClearOfOldTasks(held), now)
        if not machines:
            return
        if promised_start(machines, need, now) <= held.start:
            self._reservations.drop(held)
        elif any(machine.reservation is held for machine in machines):
            return
        else:
            # The promise must be kept, so the task gets a second reservation beside it.
            held.move_at = math.inf
        moved = self._reservations.add(task, machines, now)
        moved.is_firm, moved.is_protected = True, held.is_protected
        # Longer each time, or the task might leave every machine just before it empties.
        moved.move_interval = 2 * held.move_interval
        moved.move_at = now + moved.move_interval


@final
class _Successor(LaneTest):
    """Lanes of at least half the served task's size, whose run is short beside the credit."""

    def __init__(self, state: State, served: Task, credit: Seconds) -> None:
        self._state = state
        self._served = served
        self._longest = _SUCCESSOR_MAY_RUN * credit
        self._least = state.pool.size(served.shape.need) / 2
        self._room = served.machines()[0].free_without([served])

    def may_accept(self, floor: Need, first: Task) -> bool:
        machines = self._served.machines()
        suits = floor.nodes <= len(machines) and floor.classes & machines[0].class_bit != 0
        return suits and self._room.fits(floor)

    def accepts(self, lane: Lane) -> bool:
        task = lane.first()
        if (
            self._state.pool.size(lane.need) < self._least
            or task.run_time_estimate() > self._longest
        ):
            return False
        has_room = self._served.machines()[0].has_room(lane.need)
        return not has_room and self._state.reservations.of(task) is None


@final
class _MachinesOf(MachineTest):
    def __init__(self, served: Task) -> None:
        self._machines = set(served.machines())

    def admits(self, machine: MachineState) -> bool:
        return machine.reservation is None and machine in self._machines


@final
class _ClearOfOldTasks(MachineTest):
    """Machines where the tasks that predate the reservation are too few to block it."""

    def __init__(self, held: Reservation) -> None:
        self._held = held

    def admits(self, machine: MachineState) -> bool:
        held = self._held
        if machine.reservation is not None and machine.reservation is not held:
            return False
        return not machine.is_blocked_since(held.task.shape.need, held.made_at)
