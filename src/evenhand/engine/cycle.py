"""The scheduling cycle: which tasks start now, and what is kept for those that cannot."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from evenhand.engine.policies import firsts
from evenhand.engine.policies.candidates import Fitting, Waiting
from evenhand.engine.policies.caps import Caps
from evenhand.engine.policies.claims import Claims
from evenhand.engine.policies.drains import Drains
from evenhand.engine.policies.order import Choice, Order
from evenhand.engine.policies.placement import Placement
from evenhand.engine.policies.reclaim import Reclaim
from evenhand.engine.policies.reserver import Reserver
from evenhand.engine.policies.slurm.loops import SlurmLoops
from evenhand.engine.policies.upkeep import Upkeep
from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.pool import Pool
from evenhand.engine.state.room import Room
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
        self.reserver = Reserver(state)
        self._caps = Caps(state, self.order)
        self._claims = Claims(state, self.order, self.reserver, self._caps)
        self._upkeep = Upkeep(state, self.reserver, self._claims, self._caps)
        self._drains = Drains(state)
        self._fitting = Fitting(state)
        site = state.site
        self._slurm = (
            None if site is None else SlurmLoops(state, site, self.placement, self._fitting)
        )
        self._is_strict: bool = state.policy.when_blocked == "wait"
        self._reserves_for_first: bool = state.policy.when_blocked == "reserve"
        reclaims = state.config.reclaim and state.policy.order != "submission"
        self._reclaim = Reclaim(state, self.order, self._caps) if reclaims else None
        self._decisions: list[Decision] = []

    def run(self, now: Seconds) -> list[Decision]:
        self.start_and_reserve(now)
        self._close(now)
        self._evict_for_fair_shares(now)
        self.state.request_cycle(self.state.next_timer(now))
        return self._decisions

    def start_and_reserve(self, now: Seconds) -> None:
        """The steps of `run` before it closes. On a copy, it shows the one-cycle reservations."""
        self._catch_up(now)
        self._start_firsts(now)
        self._start_reserved(now)
        if self._slurm is not None:
            self._slurm.run(self._start, now)
            return
        self._reconsider_reservations(now)
        self._start_in_order(now)
        self._start_what_fits(now)
        self._backfill_by_estimates(now)

    def _catch_up(self, now: Seconds) -> None:
        self._decisions = []
        self.state.catch_up(now)
        self._claims.begin_cycle()

    def _start_firsts(self, now: Seconds) -> None:
        """Start or reserve for the tasks that an admin has put first."""
        state, blocked = self.state, 0
        if not state.queue.firsts:
            return
        for task in sorted(state.queue.firsts, key=lambda each: each.turn):
            if blocked < firsts.MOST_BLOCKED and not state.pause_if_over_quota(task, now):
                spot = firsts.start_or_reserve(state, self.placement, self.reserver, task, now)
                if spot is None:
                    blocked += 1
                else:
                    self._start(task, spot, now)

    def _start_reserved(self, now: Seconds) -> None:
        """Start the reserved tasks that now fit, on any machine, oldest reservation first."""
        reservations = self.state.reservations
        index: i64 = 0
        while index < len(reservations.all):
            task = reservations.all[index].task
            if not self.state.pause_if_over_quota(task, now):
                spot = self.placement.choose(task, now)
                if spot is not None:
                    self._start(task, spot, now)
            # A reservation that ends frees machines, so the earlier ones are tried again.
            index = 0 if reservations.of(task) is None else index + 1

    def _reconsider_reservations(self, now: Seconds) -> None:
        if not (self.state.makes_promises and self.state.reservations.all):
            return
        self._upkeep.reconsider(now)
        self._start_reserved(now)
        while self._upkeep.yield_to_starving(now):
            self._start_reserved(now)

    def _start_in_order(self, now: Seconds) -> None:
        """Start tasks in order until one does not fit. EASY then reserves machines for it.

        EASY skips this while no task fits, since a reservation would then hold nothing back.
        """
        state = self.state
        while self._is_strict or (
            self._reserves_for_first and not state.reservations.all and self._fitting.exist(now)
        ):
            task = self.order.choose(Waiting(state), now)
            if task is None:
                return
            spot = self.placement.choose(task, now)
            if state.pause_if_over_quota(task, now):
                continue
            if spot is None:
                if self._reserves_for_first:
                    self.reserver.reserve_for_first(task, now)
                return
            self._start(task, spot, now)

    def _start_what_fits(self, now: Seconds) -> None:
        """Start what fits around the reservations, least-served user first.

        Under `balanced`, a task that does not fit yet may reserve the machine instead.
        """
        promises = self.state.makes_promises
        while not self._is_strict and self._fitting.exist(now):
            choice, spot = self._next_that_fits(now)
            if promises and spot.machines[0].reservation is not None and not choice.overtakes:
                # The gap before a reservation is short, so the shortest tasks make most of it.
                self._fitting.keep_shortest()
                choice, spot = self._next_that_fits(now)
            if self._caps.holds_back(choice.task, now):
                continue
            if promises and self._claims.contest(choice, spot.machines, now):
                self._start_reserved(now)
                continue
            self.order.record(choice, now)
            if choice.overtakes is not None and self._reclaim is not None:
                self._reclaim.exempt(choice.task)
            self._start(choice.task, spot, now)

    def _backfill_by_estimates(self, now: Seconds) -> None:
        """Start what is expected to end before a drain does, shortest first."""
        state, drains = self.state, self._drains
        if not (state.makes_promises and state.reservations.all):
            return
        for lane in drains.candidates(now):
            while lane.is_in_line() and state.reservations.of(lane.first()) is None:
                task = lane.first()
                spot = self.placement.choose_among(drains.machines_for(task, now), lane.need)
                if spot is None or self._caps.holds_back(task, now):
                    break
                self._start(task, spot, now)
                drains.backfilled(task, now)

    def _close(self, now: Seconds) -> None:
        if self.state.makes_promises:
            self._upkeep.review(now)
        self.state.close_cycle(self._slurm is not None and self._fitting.exist(now))
        self._caps.close_cycle()

    def _evict_for_fair_shares(self, now: Seconds) -> None:
        if self._reclaim is not None:
            self._decisions = self._reclaim.amend(self._decisions, now)
            self.state.request_cycle(self._reclaim.wakeup)

    def _next_that_fits(self, now: Seconds) -> tuple[Choice, Spot]:
        choice = self.order.next(self._fitting, now)
        assert choice is not None
        spot = self.placement.choose(choice.task, now)
        assert spot is not None
        return choice, spot

    def _clear_of_spare_work(self, task: Task, spot: Spot, spare: Pool, now: Seconds) -> Spot:
        """The spot, or an idle one in its place if that saves evicting spare work."""
        need, rooms = task.shape.need, dict[MachineState, Room]()
        if all(spare.machines[m.index].free.has(need, spot.devices_on(m)) for m in spot.machines):
            return spot
        for machine in self.state.pool.machines:
            is_own = machine.reservation is not None and machine.reservation.task is task
            if machine.has_room(need):
                room = machine.free if is_own else machine.room_until(need, now + need.time_limit)
                rooms[machine] = room.within(spare.machines[machine.index].free)
        return self.placement.choose_in(rooms, need) or spot

    def _start(self, task: Task, spot: Spot, now: Seconds) -> None:
        state = self.state
        reservation = state.reservations.of(task)
        if state.spare_pool is not None:
            spot = self._clear_of_spare_work(task, spot, state.spare_pool, now)
        state.dequeue(task)
        state.occupy(task, spot, now, now)
        if state.users.caps_models:
            state.apply_model_caps([user for quota in task.user.quotas for user in quota.users])
        self._decisions.append(Start(task.id, spot.names, spot.devices))
        if state.makes_promises:
            self._caps.started(task, now)
            if reservation is not None and not task.is_first():
                self._upkeep.served(reservation, now)
                if reservation.is_for_age() and self._reclaim is not None:
                    self._reclaim.exempt(task)
