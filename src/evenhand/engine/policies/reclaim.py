"""Evicting work, so that a user below their share can start."""

from __future__ import annotations

import math
from typing import Final, final

from evenhand.engine.policies.candidates import Listed
from evenhand.engine.policies.caps import Caps
from evenhand.engine.policies.entitlements import Entitlements
from evenhand.engine.policies.order import Order
from evenhand.engine.policies.victims import MOST_EVICTIONS, VictimSearch
from evenhand.engine.state.lanes import Lane
from evenhand.engine.state.room import ANY_CLASS, Need
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.engine.tasks import Decision, Evict
from evenhand.model.units import Seconds

_RETRY_SECONDS: Final = 60.0
# How many of each user's lanes may claim, earliest first.
_MOST_TRIES: Final = 16


@final
class Reclaim:
    """Evicts only where that makes room for a claimant, and reserves the room for it."""

    def __init__(self, state: State, order: Order, caps: Caps) -> None:
        self._state = state
        self._order = order
        self._caps = caps
        self._shares: dict[int, Entitlements] = {}
        # When the next cycle is needed, as of the last call to `amend`.
        self.wakeup: Seconds = math.inf

    def exempt(self, task: Task) -> None:
        """Protect a task that started by age, since shares would evict it at once."""
        self._state.evictions[task.id] = MOST_EVICTIONS

    def amend(self, decisions: list[Decision], now: Seconds) -> list[Decision]:
        """A cycle's decisions with evictions added, and without the starts that they would undo."""
        state = self._state
        retries = {user: time for user, time in state.reclaim_retries.items() if time > now}
        state.reclaim_retries, self.wakeup = retries, min([math.inf, *retries.values()])
        self._shares.clear()
        if not state.queue.size:
            return decisions
        served = {each.task.user for each in state.reservations.all if each.is_reclaimed}
        waiting = [user for user in state.users.all if user.lanes]
        lines = {
            user: self._claims_of(user, now)
            for user in waiting
            if user not in retries and user not in served
        }
        while (claim := self._next_claim(lines, now)) is not None:
            search = VictimSearch(state, claim, self._shares_for(claim.shape.need, now), now)
            if search.succeeds():
                decisions = self._carry_out(claim, search, decisions, now)
                del lines[claim.user]
            elif not lines[claim.user]:
                retries[claim.user] = now + _RETRY_SECONDS
        return decisions

    def _claims_of(self, user: User, now: Seconds) -> list[Lane]:
        """The user's lanes that would leave them within their due, with the earliest last."""
        lanes = list(user.lanes.values())
        ranks = sorted([(lane.rank, place) for place, lane in enumerate(lanes)])[:_MOST_TRIES]
        return [lanes[place] for _, place in ranks[::-1] if self._may_claim(lanes[place], now)]

    def _may_claim(self, lane: Lane, now: Seconds) -> bool:
        state, need, user = self._state, lane.need, lane.user
        if lane.first().is_first():
            return False
        if any(quota.is_spent_for(need, now) or quota.is_full() for quota in user.quotas):
            return False
        shares = self._shares_for(need, now)
        size = shares.size_of(need, min(state.pool.gpu_weights_of(need.classes)))
        is_due = shares.is_anyone_above and not shares.would_be_above(user, size)
        return is_due and not self._caps.keeps_room_from(lane.first(), now)

    def _next_claim(self, lines: dict[User, list[Lane]], now: Seconds) -> Task | None:
        claim = self._order.choose(Listed([lanes[-1] for lanes in lines.values() if lanes]), now)
        if claim is not None:
            lines[claim.user].pop()
        return claim

    def _shares_for(self, need: Need, now: Seconds) -> Entitlements:
        """The entitlements on the need's GPU models. Granted claims count as held."""
        state = self._state
        classes = need.classes if state.counts_by_class else ANY_CLASS
        if classes not in self._shares:
            shares = self._shares[classes] = Entitlements(state, self._order.levels, classes, now)
            for each in state.reservations.all:
                if each.is_reclaimed:
                    shares.add(
                        each.task.user, shares.size_on(each.task.shape.need, each.machines), 1.0
                    )
        return self._shares[classes]

    def _carry_out(
        self, claim: Task, search: VictimSearch, decisions: list[Decision], now: Seconds
    ) -> list[Decision]:
        state = self._state
        for reservation in state.reservations.all:
            if reservation.task is claim or any(m in search.machines for m in reservation.machines):
                state.reservations.drop(reservation)
                self.wakeup = now
        by: Seconds = now + state.config.grace
        for victim in search.victims:
            others = [decision for decision in decisions if decision.task != victim.id]
            if len(others) < len(decisions):
                decisions, self.wakeup = others, now
                state.requeue(victim, now)
            else:
                state.evictions[victim.id] = state.evictions.get(victim.id, 0) + 1
                state.begin_eviction(victim, by)
                decisions.append(Evict(victim.id, by))
        reservation = state.reservations.add(claim, search.machines, now)
        reservation.is_firm = reservation.is_protected = reservation.is_reclaimed = True
        if not search.victims:
            # All that stood in the way was the reservation of a user who is not below their share.
            state.pool.openings.gained_room(search.machines[0])
            self.wakeup = now
        self._shares.clear()
        return decisions
