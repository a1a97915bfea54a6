"""When `balanced` reserves a machine for a blocked task, instead of starting one that fits.

It reserves only when the room would otherwise be lost. That is for a task that is ahead by shares
if its room will come soon, and for a starving task whatever the cost.
"""

from __future__ import annotations

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.policies import ageing
from evenhand.engine.policies.candidates import Candidates
from evenhand.engine.policies.caps import Caps
from evenhand.engine.policies.order import Choice, Order
from evenhand.engine.policies.reserver import UNRESERVED, MachineTest, Reserver
from evenhand.engine.state.lanes import Lane, LaneTest
from evenhand.engine.state.machines import MachineState, expected_start, promised_start
from evenhand.engine.state.room import Need
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds

# Counted among the tasks that could use one machine. So few leave little of a large cluster idle.
MOST_RESERVATIONS: Final = 4
# No drain begins while this part of the machines drains or rests for earlier tasks. A drain counts
# for only so many times `patience`, or one that is stuck would starve the tasks after it.
_MOST_DRAINED: Final = 0.25
_RECENT: Final = 4.0
# How many of each user's lanes are tried for a claim on a machine, earliest first.
_MOST_TRIES: Final = 4


@final
class Claims:
    def __init__(self, state: State, order: Order, reserver: Reserver, caps: Caps) -> None:
        self._state = state
        self._order = order
        self._reserver = reserver
        self._caps = caps
        # The users for whom too few machines were found in this cycle.
        self._failed: set[User] = set()
        # The same for starving lanes, each with whether only later tasks' promises are in its way.
        self._unserved: dict[Lane, bool] = {}

    def begin_cycle(self) -> None:
        if self._failed or self._unserved:
            self._failed, self._unserved = set(), {}

    def contest(self, choice: Choice, machines: list[MachineState], now: Seconds) -> bool:
        """Offer the machines to blocked tasks. True if one reserved, so the order starts over."""
        before = choice.task if ageing.is_starving(self._state, choice.task, now) else None
        for machine in machines:
            if self.reserve_for_starving(machine, before, now):
                return True
        for machine in machines:
            is_open = machine.reservation is None and choice.overtakes is None
            if is_open and self._reserve_by_shares(machine, choice.task, now):
                return True
        return False

    def reserve_for_starving(
        self, machine: MachineState, before: Task | None, now: Seconds
    ) -> bool:
        """Reserve for the oldest starving task that could use the machine, if there is one."""
        while (lane := self._oldest_starving(machine, before, now)) is not None:
            task = lane.first()
            if not self._may_drain_for(task, machine, now):
                return False
            if self._caps.holds_back(task, now):
                continue
            if self._reserve_whatever_the_cost(task, now):
                return True
            usable = _Claimable(self._state, task, True, now)
            self._unserved[lane] = bool(self._reserver.soonest(lane.need, usable, now))
        return False

    def _may_drain_for(self, task: Task, machine: MachineState, now: Seconds) -> bool:
        """Whether a new drain is allowed, given how much earlier tasks have lately drained."""
        state, need = self._state, task.shape.need
        pool, rests = state.pool, state.machine_rests
        drained = {pool.named(name) for name in rests.of if rests.bars(name, task, now)}
        count: i64 = 0
        for each in state.reservations.contending_for(machine):
            is_recent = now - each.made_at < _RECENT * state.patience
            if is_recent and each.is_for_age() and each.task.turn < task.turn:
                drained.update(each.machines)
                count += 1
        capable = pool.count_capable(need, len(pool.machines))
        lost = len([each for each in drained if each.is_capable(need)])
        return count < MOST_RESERVATIONS and lost < _MOST_DRAINED * capable

    def _reserve_whatever_the_cost(self, task: Task, now: Seconds) -> bool:
        reservations, usable = self._state.reservations, _Claimable(self._state, task, False, now)
        machines = self._reserver.soonest(task.shape.need, usable, now)
        reservations.drop_on(machines)
        if machines:
            reservations.drop_for(task)
            reservation = reservations.add(task, machines, now)
            reservation.is_firm = reservation.is_protected = True
        return bool(machines)

    def are_claimed_earlier(self, machines: list[MachineState], task: Task, now: Seconds) -> bool:
        """Whether an earlier starving task reserves one of the machines now, or waits for it."""
        for machine in machines:
            if self.reserve_for_starving(machine, task, now):
                return True
            for lane, is_waiting in self._unserved.items():
                if is_waiting and lane.turn < task.turn and machine.could_hold(lane.need):
                    return True
        return False

    def _machines_with_room_soon(self, need: Need, now: Seconds) -> list[MachineState]:
        state, machines = self._state, self._reserver.soonest(need, UNRESERVED, now)
        if promised_start(machines, need, now) <= now + state.patience:
            return machines
        return machines if expected_start(machines, need, now + state.soon, now) < math.inf else []

    def _reserve_cheaply(self, task: Task, machines: list[MachineState], now: Seconds) -> None:
        """Reserve, but only for this cycle if the start is far off or nothing is idle yet."""
        state = self._state
        reservation = state.reservations.add(task, machines, now)
        is_far = now + state.soon < reservation.start < math.inf
        reservation.is_firm = not is_far and reservation.idle_fraction() > 0
        if reservation.start > now + state.patience and not reservation.is_firm:
            state.recheck_at = now + state.soon

    def _reserve_by_shares(self, machine: MachineState, starter: Task, now: Seconds) -> bool:
        """Reserve for a task that is ahead of `starter` and soon has room. True if any did."""
        state = self._state
        holders = [each.task.user for each in state.reservations.contending_for(machine)]
        while len(holders) + len(self._failed) < MOST_RESERVATIONS:
            rivals = _Rivals(state, machine, starter, [*holders, *self._failed], now)
            choice = self._order.next(rivals, now)
            assert choice is not None
            task = choice.task
            if task is starter:
                self._order.record(choice, now)
                return False
            if self._caps.holds_back(task, now):
                continue
            machines = self._machines_with_room_soon(task.shape.need, now)
            version = state.pool.version
            if machines and not self.are_claimed_earlier(machines, task, now):
                self._reserve_cheaply(task, machines, now)
                self._order.record(choice, now)
            if state.pool.version != version:
                return True
            self._failed.add(task.user)
        return False

    def _oldest_starving(
        self, machine: MachineState, before: Task | None, now: Seconds
    ) -> Lane | None:
        state, oldest = self._state, None
        test: _Starving | None = None
        for user in state.queue.users:
            if now - user.in_line_since > state.patience:
                test = test or _Starving(state, machine, before, self._unserved, now)
                oldest = user.in_line.earliest_accepted(test, _MOST_TRIES, oldest)
        return oldest


@final
class _Claimable(MachineTest):
    """Machines that a starving task may claim: now, or `after_promises` to later tasks."""

    def __init__(self, state: State, task: Task, after_promises: bool, now: Seconds) -> None:
        self._state = state
        self._task = task
        self._after_promises = after_promises
        self._now = now

    def admits(self, machine: MachineState) -> bool:
        return _may_claim(self._state, self._task, machine, self._after_promises, self._now)


def _may_claim(
    state: State, task: Task, machine: MachineState, after_promises: bool, now: Seconds
) -> bool:
    reservation = machine.reservation
    if reservation is not None and reservation.is_firm:
        if reservation.task.turn < task.turn or reservation.task.is_first():
            return False
        if (reservation.start < math.inf or reservation.is_reclaimed) and not after_promises:
            return False
    return not state.machine_rests.bars(machine.name, task, now)


@final
class _Starving(LaneTest):
    """Lanes that starve, have no room and no firm reservation, and may claim the machine."""

    def __init__(
        self,
        state: State,
        machine: MachineState,
        before: Task | None,
        unserved: dict[Lane, bool],
        now: Seconds,
    ) -> None:
        self._state = state
        self._machine = machine
        self._before = before
        self._unserved = unserved
        self._now = now

    def may_accept(self, floor: Need, first: Task) -> bool:
        state, now = self._state, self._now
        if self._before is not None and self._before.turn <= first.turn:
            return False
        if not (ageing.is_overdue(state, first, now) and self._machine.could_hold(floor)):
            return False
        return _may_claim(state, first, self._machine, False, now)

    def accepts(self, lane: Lane) -> bool:
        state, task, now = self._state, lane.first(), self._now
        reservation = state.reservations.of(task)
        if (reservation is not None and reservation.is_firm) or lane in self._unserved:
            return False
        return ageing.is_starving(state, task, now) and not state.has_room_for(lane.shape, now)


@final
class _RoomSoon(LaneTest):
    """Lanes with no room now, that should soon fit on the machine if nothing starts there."""

    def __init__(self, state: State, machine: MachineState, now: Seconds) -> None:
        self._state = state
        self._machine = machine
        self._expected = machine.room_by_estimates(now + state.soon, now)
        self._promised = machine.room_by_limits(now + state.patience)
        self._now = now

    def may_accept(self, floor: Need, first: Task) -> bool:
        has_room = self._expected.fits(floor) or self._promised.fits(floor)
        return has_room and self._machine.suits(floor)

    def accepts(self, lane: Lane) -> bool:
        if self._state.reservations.of(lane.first()) is not None:
            return False
        return not self._state.has_room_for(lane.shape, self._now)


@final
class _Rivals(Candidates):
    """The task that is about to start, and each user's earliest that would soon have its room."""

    def __init__(
        self, state: State, machine: MachineState, starter: Task, barred: list[User], now: Seconds
    ) -> None:
        self._state = state
        self._machine = machine
        self._starter = starter
        self._barred = barred
        self._now = now
        self._test: _RoomSoon | None = None

    def users(self) -> vec[User]:
        return self._state.queue.users

    def lane_of(self, user: User) -> Lane | None:
        own = user.lanes[self._starter.shape] if user is self._starter.user else None
        if user.in_line.first is own or user in self._barred:
            return own
        if self._test is None:
            self._test = _RoomSoon(self._state, self._machine, self._now)
        return user.in_line.earliest_accepted(self._test, _MOST_TRIES, own)
