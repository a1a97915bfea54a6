"""The scheduling cycle: which tasks start now, and what is kept for those that cannot."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from evenhand.engine.policies.backfill import Backfill
from evenhand.engine.policies.candidates import Fitting, Waiting
from evenhand.engine.policies.order import Order
from evenhand.engine.policies.placement import Placement
from evenhand.engine.policies.reclaim import Reclaim
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Spot, Task
from evenhand.engine.tasks import Decision, Start
from evenhand.model.units import Seconds


@final
class Cycle:
    def __init__(self, state: State) -> None:
        self.state = state
        self.order = Order(state)
        self.placement = Placement(state)
        self.backfill = Backfill(state)
        self._fitting = Fitting(state)
        self._is_strict: bool = state.policy.when_blocked == "wait"
        reclaims = state.config.reclaim and state.policy.order != "submission"
        self._reclaim = Reclaim(state, self.order) if reclaims else None
        self._decisions: list[Decision] = []

    def run(self, now: Seconds) -> list[Decision]:
        self._decisions = []
        self.state.catch_up(now)
        self._start_reserved(now)
        if self._is_strict:
            self._start_until_blocked(now)
        else:
            self._start_or_reserve_in_order(now)
            self._backfill(now)
        self.state.close_cycle()
        self.backfill.review(now)
        self._evict_for_fair_shares(now)
        self.state.request_cycle(self.state.next_timer())
        return self._decisions

    def _start_reserved(self, now: Seconds) -> None:
        """Oldest first. A reserved task starts wherever it fits first."""
        reservations = self.state.reservations
        index: i64 = 0
        while index < len(reservations.all):
            reservation = reservations.all[index]
            if not self.state.pause_if_over_quota(reservation.task, now):
                spot = self.placement.choose(reservation.task, now)
                if spot is None:
                    index += 1
                    continue
                self._start(reservation.task, spot, now)
                self.backfill.hand_on(reservation, now)
            # The machines that it held may suit one that was tried before.
            index = 0

    def _start_until_blocked(self, now: Seconds) -> None:
        while (task := self.order.choose(Waiting(self.state, set()), now)) is not None:
            spot = self.placement.choose(task, now)
            if not self.state.pause_if_over_quota(task, now):
                if spot is None:
                    return
                self._start(task, spot, now)

    def _start_or_reserve_in_order(self, now: Seconds) -> None:
        """A reservation is made only when something could pass. Until then it changes nothing."""
        backfill = self.backfill
        if not (backfill.most_reservations and self._fitting.exist(now)):
            return
        passed = backfill.holders()
        while len(passed) < backfill.most_reservations and backfill.has_unreserved_machines():
            first = self.order.call_first(passed, now) if self._fitting.exist(now) else None
            if first is None:
                return
            if self.state.pause_if_over_quota(first.task, now):
                continue
            spot = self.placement.choose(first.task, now)
            if spot is not None:
                self._start(first.task, spot, now)
                continue
            passed.add(first.task.user)
            reservation = backfill.reserve(first.task, first.is_overdue, now)
            if reservation is None and first.is_overdue and self.state.reservations.all:
                # It needs machines that are reserved. New reservations would keep it from them.
                return

    def _backfill(self, now: Seconds) -> None:
        """Start what fits around the reservations, least-served user first, until nothing does."""
        while self._fitting.exist(now):
            task, spot = self._next_that_fits(now)
            if self.state.promises and spot.machines[0].reservation is not None:
                # The gap before a reservation is short, so the shortest tasks make most of it.
                self._fitting.keep_shortest()
                task, spot = self._next_that_fits(now)
            if not self.state.pause_if_over_quota(task, now):
                self._start(task, spot, now)

    def _evict_for_fair_shares(self, now: Seconds) -> None:
        if self._reclaim is not None:
            self._decisions += self._reclaim.evictions(now)
            self.state.request_cycle(self._reclaim.wakeup)

    def _next_that_fits(self, now: Seconds) -> tuple[Task, Spot]:
        task = self.order.choose(self._fitting, now)
        assert task is not None
        spot = self.placement.choose(task, now)
        assert spot is not None
        return task, spot

    def _start(self, task: Task, spot: Spot, now: Seconds) -> None:
        self.state.dequeue(task)
        self.state.occupy(task, spot, now, now)
        self._decisions.append(Start(task.id, spot.names, spot.devices))
