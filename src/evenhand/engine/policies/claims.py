"""Who may keep a machine from the task that is about to start there.

Room is reserved only when it would otherwise be lost: at once where it will come soon, and
whatever it costs for a task that is starving.
"""

from __future__ import annotations

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.policies import ageing
from evenhand.engine.policies.backfill import UNRESERVED, Backfill, MachineTest
from evenhand.engine.policies.candidates import Candidates
from evenhand.engine.policies.caps import Caps
from evenhand.engine.policies.order import Order, Turn
from evenhand.engine.state.lanes import Lane, LaneTest
from evenhand.engine.state.machines import MachineState, expected_start, promised_start
from evenhand.engine.state.room import Need
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds

# Among the tasks that could use a machine. A large cluster does not notice so little idle room.
MOST_RESERVATIONS: Final = 4
# No drain begins while this part of the machines drains or rests for earlier tasks. A drain counts
# for only so many times `patience`, or one that is stuck would starve the tasks after it.
_MOST_DRAINED: Final = 0.25
_RECENT: Final = 4.0
# Of each user's lanes that could use a machine, the earliest so many may claim it.
_MOST_TRIES: Final = 4


@final
class Claims:
    def __init__(self, state: State, order: Order, backfill: Backfill, caps: Caps) -> None:
        self._state = state
        self._order = order
        self._backfill = backfill
        self._caps = caps
        # Those for whom too few machines were found in this cycle.
        self._failed: set[User] = set()
        # The same of starving tasks, and whether later tasks' reservations are all that is lacking.
        self._unserved: dict[Lane, bool] = {}

    def begin_cycle(self) -> None:
        if self._failed or self._unserved:
            self._failed, self._unserved = set(), {}

    def contest(self, turn: Turn, machines: list[MachineState], now: Seconds) -> bool:
        """Whether room was reserved for another task, so that this start is to be chosen again."""
        before = turn.task if ageing.is_starving(self._state, turn.task, now) else None
        for machine in machines:
            if self.for_starving(machine, before, now):
                return True
        for machine in machines:
            is_open = machine.reservation is None and turn.overtakes is None
            if is_open and self._by_shares(machine, turn.task, now):
                return True
        return False

    def for_starving(self, machine: MachineState, before: Task | None, now: Seconds) -> bool:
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
            self._unserved[lane] = bool(self._backfill.soonest(lane.need, usable, now))
        return False

    def _may_drain_for(self, task: Task, machine: MachineState, now: Seconds) -> bool:
        """Unless earlier tasks have lately drained much of what it could use."""
        state, need = self._state, task.shape.need
        pool, rests = state.pool, state.machine_rests
        drained = {pool.named(name) for name in rests.of if rests.bars(name, task, now)}
        count: i64 = 0
        for each in state.reservations.contending_for(machine):
            is_recent = now - each.made < _RECENT * state.patience
            if is_recent and each.is_for_age() and each.task.turn < task.turn:
                drained.update(each.machines)
                count += 1
        capable = pool.count_capable(need, len(pool.machines))
        lost = len([each for each in drained if each.is_capable(need)])
        return count < MOST_RESERVATIONS and lost < _MOST_DRAINED * capable

    def _reserve_whatever_the_cost(self, task: Task, now: Seconds) -> bool:
        reservations, usable = self._state.reservations, _Claimable(self._state, task, False, now)
        machines = self._backfill.soonest(task.shape.need, usable, now)
        reservations.drop_on(machines)
        if machines:
            reservations.drop_for(task)
            reservation = reservations.add(task, machines, now)
            reservation.is_firm = reservation.is_protected = True
        return bool(machines)

    def are_spoken_for(self, machines: list[MachineState], task: Task, now: Seconds) -> bool:
        """Whether a starving task before this one has reserved, or waits for, one of them."""
        for machine in machines:
            if self.for_starving(machine, task, now):
                return True
            for lane, is_waiting in self._unserved.items():
                if is_waiting and lane.turn < task.turn and machine.could_hold(lane.need):
                    return True
        return False

    def _machines_with_room_soon(self, need: Need, now: Seconds) -> list[MachineState]:
        state, machines = self._state, self._backfill.soonest(need, UNRESERVED, now)
        if promised_start(machines, need, now) <= now + state.patience:
            return machines
        return machines if expected_start(machines, need, now + state.soon, now) < math.inf else []

    def _reserve_cheaply(self, task: Task, machines: list[MachineState], now: Seconds) -> None:
        """A start that is promised but far off binds nobody: the next cycle chooses again."""
        state = self._state
        reservation = state.reservations.add(task, machines, now)
        is_far = now + state.soon < reservation.start < math.inf
        reservation.is_firm = not is_far and reservation.idle_fraction() > 0
        if reservation.start > now + state.patience and not reservation.is_firm:
            state.recheck_at = now + state.soon

    def _by_shares(self, machine: MachineState, starter: Task, now: Seconds) -> bool:
        state = self._state
        holders = [each.task.user for each in state.reservations.contending_for(machine)]
        while len(holders) + len(self._failed) < MOST_RESERVATIONS:
            rivals = _Rivals(state, machine, starter, [*holders, *self._failed], now)
            turn = self._order.next(rivals, now)
            assert turn is not None
            task = turn.task
            if task is starter:
                self._order.record(turn, now)
                return False
            if self._caps.holds_back(task, now):
                continue
            machines = self._machines_with_room_soon(task.shape.need, now)
            version = state.pool.version
            if machines and not self.are_spoken_for(machines, task, now):
                self._reserve_cheaply(task, machines, now)
                self._order.record(turn, now)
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
    """By a starving task. With `in_time`, once the promises to later tasks have been kept."""

    def __init__(self, state: State, task: Task, in_time: bool, now: Seconds) -> None:
        self._state = state
        self._task = task
        self._in_time = in_time
        self._now = now

    def admits(self, machine: MachineState) -> bool:
        return _may_claim(self._state, self._task, machine, self._in_time, self._now)


def _may_claim(
    state: State, task: Task, machine: MachineState, in_time: bool, now: Seconds
) -> bool:
    held = machine.reservation
    if held is not None and held.is_firm:
        if held.task.turn < task.turn or held.task.is_first():
            return False
        if (held.start < math.inf or held.is_reclaimed) and not in_time:
            return False
    return not state.machine_rests.bars(machine.name, task, now)


@final
class _Starving(LaneTest):
    """Starving, with no room and no firm reservation, and free to claim the machine."""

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
        held = state.reservations.of(task)
        if (held is not None and held.is_firm) or lane in self._unserved:
            return False
        return ageing.is_starving(state, task, now) and not state.has_room_for(lane.shape, now)


@final
class _RoomSoon(LaneTest):
    """Has no room now, but should have it on the machine if nothing else starts there."""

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
