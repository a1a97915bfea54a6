"""Choosing work to evict, so that a user below their share can start."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from operator import mul

import numpy as np

from evenhand.engine.entitlements import Entitlements
from evenhand.engine.ledger import Ledger
from evenhand.engine.line import Line
from evenhand.engine.tasks import Evict, Task
from evenhand.model.units import Seconds

# The rule of shares should end every loop. This ends one that it does not.
MOST_EVICTIONS = 2
_RETRY_SECONDS = 60.0
_MACHINES_TO_COMPARE = 64


class Reclaim:
    """Nothing is evicted unless that makes room, and the room is reserved for the claimant."""

    def __init__(self, ledger: Ledger, line: Line) -> None:
        self._ledger = ledger
        self._line = line
        self._retry_at: dict[int, Seconds] = {}
        self.wakeup: Seconds = math.inf

    def evictions(self, now: Seconds) -> list[Evict]:
        ledger, reservations = self._ledger, self._ledger.reservations
        self._retry_at = {user: time for user, time in self._retry_at.items() if time > now}
        self.wakeup = min(self._retry_at.values(), default=math.inf)
        if not ledger.queue.size:
            return []
        shares = Entitlements(ledger)
        excess = shares.excess()
        if excess.max() <= 0:
            return []
        claiming = [each.task for each in reservations.by_task.values() if each.reclaimed]
        passed = {*np.flatnonzero(excess > -2e-9).tolist(), *self._retry_at}
        for task in claiming:
            shares.take(task, -1)
            passed.add(task.user)
        decisions = []
        while claim := self._line.first(now, passed)[0]:
            if ledger.quotas.all and ledger.pause_if_over_quota(claim, now):
                continue
            passed.add(claim.user)
            if not shares.stays_within(claim):
                continue
            if plan := self._plan(claim, shares, now):
                decisions += self._carry_out(claim, plan, now)
                shares.take(claim, -1)
            else:
                self._retry_at[claim.user] = now + _RETRY_SECONDS
        return decisions

    def _carry_out(self, claim: Task, plan: dict[int, list[Task]], now: Seconds) -> list[Evict]:
        ledger, reservations = self._ledger, self._ledger.reservations
        for reservation in list(reservations.by_task.values()):
            if reservation.task is claim or not plan.keys().isdisjoint(reservation.machines):
                reservations.drop(reservation)
                self.wakeup = now
        by = now + ledger.config.grace
        victims = [victim for each in plan.values() for victim in each]
        for victim in victims:
            victim.evictions += 1
            ledger.evicting.add(victim.id)
            reservations.ends_sooner(victim, by)
        reservation = reservations.keep(claim, tuple(plan), now)
        reservation.firm = reservation.protected = reservation.reclaimed = True
        if not victims:
            # All that stood in the way was the reservation of a user who is not below their share.
            ledger.machines.mark_freed(reservation.machines[0])
            self.wakeup = now
        return [Evict(victim.id, by) for victim in victims]

    def _plan(
        self, claim: Task, shares: Entitlements, now: Seconds
    ) -> dict[int, list[Task]] | None:
        """The victims on each machine that the claim needs. They are taken from `shares`."""
        plan: dict[int, list[Task]] = {}
        gone = set(self._ledger.evicting)
        candidates = self._machines_to_try(claim, shares)
        for _ in range(self._ledger.shapes.demands[claim.shape].nodes):
            options = []
            for machine in candidates:
                victims = (
                    None if machine in plan else self._victims(claim, machine, shares, gone, now)
                )
                if victims is not None:
                    options.append((self._work(victims, shares, now), machine, victims))
                    if len(options) == _MACHINES_TO_COMPARE:
                        break
            if not options:
                for victim in (victim for each in plan.values() for victim in each):
                    shares.take(victim, -1)
                return None
            _, machine, plan_here = min(options)
            plan[machine] = plan_here
            for victim in plan_here:
                shares.take(victim)
                gone.add(victim.id)
        return plan

    def _machines_to_try(self, claim: Task, shares: Entitlements) -> list[int]:
        """Those with the newest tasks of the users above their due come first."""
        ledger = self._ledger
        held = ledger.reservations.by_machine
        usable = {
            machine
            for machine in ledger.shapes.capable(claim.shape).tolist()
            if ledger.machines.up[machine]
            and not (
                machine in held and held[machine].protected and held[machine].task is not claim
            )
        }
        above = np.flatnonzero(shares.excess() > 0).tolist()
        newest: dict[int, None] = {}
        for tasks in zip_longest(*(reversed(ledger.users.running[u].values()) for u in above)):
            newest |= {m: None for task in tasks if task for m in task.machines if m in usable}
            if len(newest) >= _MACHINES_TO_COMPARE:
                break
        return [*newest, *sorted(usable - newest.keys())]

    def _victims(
        self, claim: Task, machine: int, shares: Entitlements, gone: set[int], now: Seconds
    ) -> list[Task] | None:
        """The cheaper of the best single victim and a cheapest-first set with none to spare."""
        sizes, running = self._ledger.shapes.sizes, self._ledger.machines.running[machine]
        start = self._ledger.machines.room(machine)
        for task in (running[id] for id in gone if id in running):
            start.give(sizes[task.shape], task.devices_on(machine))

        def is_enough(victims: Iterable[Task]) -> bool:
            room = start.copy()
            for victim in victims:
                room.give(sizes[victim.shape], victim.devices_on(machine))
            return room.fits(sizes[claim.shape])

        evictable = [
            task
            for task in running.values()
            if task.id not in gone
            and task.evictions < MOST_EVICTIONS
            and shares.may_take(claim, task)
        ]
        if not is_enough(evictable):
            return None
        evictable.sort(key=lambda task: (self._work([task], shares, now), -task.turn))
        wanted = sizes[claim.shape]
        short = [row for row, n in enumerate(wanted.amounts) if n > start.amounts[row]]
        short += [self._ledger.machines.gpu] * bool(wanted.devices)
        chosen: list[Task] = []
        for task in evictable:
            if is_enough(chosen):
                break
            if any(sizes[task.shape].amounts[row] for row in short) and shares.may_take(
                claim, task
            ):
                chosen.append(task)
                shares.take(task)
        for task in chosen:
            shares.take(task, -1)
        for task in reversed(chosen.copy()):
            if is_enough(each for each in chosen if each is not task):
                chosen.remove(task)
        options = [each for each in (chosen, *([task] for task in evictable)) if is_enough(each)]
        return min(options, key=lambda each: self._work(each, shares, now), default=None)

    @staticmethod
    def _work(victims: list[Task], shares: Entitlements, now: Seconds) -> tuple[float, float]:
        """Dominant share times the time run so far; on a tie, the share alone."""
        sizes = [float(shares.size(victim).max()) for victim in victims]
        ran = (now - victim.started for victim in victims)
        return round(sum(map(mul, sizes, ran)), 9), round(sum(sizes), 9)
