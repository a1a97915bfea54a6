"""Choosing work to evict, so that a user below their share can start."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import Final, final

from evenhand.engine.policies.entitlements import Entitlements
from evenhand.engine.policies.order import Order
from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.room import Room
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.tasks import Evict
from evenhand.model.units import Seconds

# The rule of shares should end every loop. This ends one that it does not.
MOST_EVICTIONS: Final = 2
_RETRY_SECONDS: Final = 60.0
_MACHINES_TO_COMPARE: Final = 64

Plan = dict[MachineState, list[Task]]
"""The victims on each machine that a claim needs."""


@final
class Reclaim:
    """Nothing is evicted unless that makes room, and the room is reserved for the claimant."""

    def __init__(self, state: State, order: Order) -> None:
        self._state = state
        self._order = order
        # When the last call to `evictions` asked for another cycle.
        self.wakeup: Seconds = math.inf

    def evictions(self, now: Seconds) -> list[Evict]:
        state = self._state
        retries = {user: time for user, time in state.reclaim_retries.items() if time > now}
        state.reclaim_retries, self.wakeup = retries, min([math.inf, *retries.values()])
        if not state.queue.size:
            return []
        shares = Entitlements(state)
        if not any(shares.is_above(user) for user in state.users.all):
            return []
        passed = {
            user for user in state.queue.users if user in retries or not shares.is_below(user)
        }
        for reservation in state.reservations.all:
            if reservation.is_reclaimed:
                shares.give(reservation.task)
                passed.add(reservation.task.user)
        decisions: list[Evict] = []
        while (first := self._order.call_first(passed, now)) is not None:
            claim = first.task
            if state.pause_if_over_quota(claim, now):
                continue
            passed.add(claim.user)
            if not shares.stays_within(claim):
                continue
            if plan := _Search(state, claim, shares, now).plan():
                decisions += self._carry_out(claim, plan, now)
                shares.give(claim)
            else:
                retries[claim.user] = now + _RETRY_SECONDS
        return decisions

    def _carry_out(self, claim: Task, plan: Plan, now: Seconds) -> list[Evict]:
        state, machines = self._state, list(plan)
        for reservation in state.reservations.all:
            if reservation.task is claim or any(each in plan for each in reservation.machines):
                state.reservations.drop(reservation)
                self.wakeup = now
        by: Seconds = now + state.config.grace
        victims = [victim for each in plan.values() for victim in each]
        for victim in victims:
            state.evictions[victim.id] = state.evictions.get(victim.id, 0) + 1
            state.begin_eviction(victim, by)
        reservation = state.reservations.add(claim, machines, now)
        reservation.is_firm = reservation.is_protected = reservation.is_reclaimed = True
        if not victims:
            # All that stood in the way was the reservation of a user who is not below their share.
            state.pool.openings.gained_room(machines[0])
            self.wakeup = now
        return [Evict(victim.id, by) for victim in victims]


@final
class _Search:
    """For the least work whose eviction lets one task start."""

    def __init__(self, state: State, claim: Task, shares: Entitlements, now: Seconds) -> None:
        self._state = state
        self._claim = claim
        self._need = claim.shape.need
        self._shares = shares
        self._now = now
        self._gone = set(state.evicting.values())

    def plan(self) -> Plan:
        """Empty if there is none. Otherwise its victims have been taken from the shares."""
        plan: Plan = {}
        machines = self._machines_to_try()
        while len(plan) < self._need.nodes:
            options: dict[tuple[float, float, int], list[Task]] = {}
            for machine in machines:
                victims = None if machine in plan else self._victims(machine)
                if victims is not None:
                    work, size = self._work(victims)
                    options[work, size, machine.index] = victims
                    if len(options) == _MACHINES_TO_COMPARE:
                        break
            if not options:
                for victim in [victim for each in plan.values() for victim in each]:
                    self._shares.give(victim)
                return {}
            best = min(options)
            plan[self._state.pool.machines[best[2]]] = options[best]
            for victim in options[best]:
                self._shares.take(victim)
                self._gone.add(victim)
        return plan

    def _machines_to_try(self) -> list[MachineState]:
        """Those with the newest tasks of the users above their due come first."""
        usable = {each: None for each in self._state.pool.machines if self._is_usable(each)}
        above = {
            user: list[Task]() for user in self._state.users.all if self._shares.is_above(user)
        }
        for each in reversed(self._state.running()):
            if each.user in above:
                above[each.user].append(each)
        newest: dict[MachineState, None] = {}
        for tasks in zip_longest(*above.values()):
            for task in tasks:
                if task is not None:
                    newest.update({each: None for each in task.machines() if each in usable})
            if len(newest) >= _MACHINES_TO_COMPARE:
                break
        return list(newest | usable)

    def _is_usable(self, machine: MachineState) -> bool:
        held = machine.reservation
        is_protected = held is not None and held.is_protected and held.task is not self._claim
        return machine.up and machine.is_capable(self._need) and not is_protected

    def _victims(self, machine: MachineState) -> list[Task] | None:
        """The cheaper of the best single victim and a cheapest-first set with none to spare."""
        room = machine.free_without([task for task in machine.running if task in self._gone])
        evictable = [task for task in machine.running if self._may_evict(task)]
        if not self._is_enough(machine, evictable):
            return None
        evictable.sort(key=lambda task: (self._work([task]), -task.turn))
        options = [self._cheapest_first(machine, evictable, room)] + [[t] for t in evictable]
        enough = [victims for victims in options if self._is_enough(machine, victims)]
        return min(enough, key=self._work) if enough else None

    def _cheapest_first(self, machine: MachineState, tasks: list[Task], room: Room) -> list[Task]:
        asked = self._need.amounts
        short = [row for row in range(len(asked)) if asked[row] > room.amounts[row]]
        if self._need.per_device:
            short.append(self._state.pool.gpu)
        chosen: list[Task] = []
        for task in tasks:
            if self._is_enough(machine, chosen):
                break
            helps = any(task.shape.need.amounts[row] for row in short)
            if helps and self._shares.may_take(self._claim, task):
                chosen.append(task)
                self._shares.take(task)
        for task in chosen:
            self._shares.give(task)
        for task in chosen[::-1]:
            others = [each for each in chosen if each is not task]
            if self._is_enough(machine, others):
                chosen = others
        return chosen

    def _may_evict(self, task: Task) -> bool:
        if task in self._gone or self._state.evictions.get(task.id, 0) >= MOST_EVICTIONS:
            return False
        return self._shares.may_take(self._claim, task)

    def _is_enough(self, machine: MachineState, victims: list[Task]) -> bool:
        gone = [task for task in machine.running if task in self._gone]
        return machine.free_without(gone + victims).fits(self._need)

    def _work(self, victims: list[Task]) -> tuple[float, float]:
        """Dominant share times the time run so far; on a tie, the share alone."""
        work = total = 0.0
        for victim in victims:
            size = self._shares.dominant_share(victim)
            work, total = work + size * (self._now - victim.started), total + size
        return round(work, 9), round(total, 9)
