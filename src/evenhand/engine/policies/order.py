"""Who is next."""

from __future__ import annotations

import math
from typing import final

from evenhand.engine.policies import ageing
from evenhand.engine.policies.candidates import Candidates, Waiting
from evenhand.engine.policies.levels import Levels
from evenhand.engine.policies.teams import TeamOrder
from evenhand.engine.state.lanes import Lane
from evenhand.engine.state.numbers import rounded
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds


@final
class FirstInLine:
    def __init__(self, task: Task, is_overdue: bool, is_out_of_turn: bool) -> None:
        self.task = task
        self.is_overdue = is_overdue
        self.is_out_of_turn = is_out_of_turn


@final
class Order:
    def __init__(self, state: State) -> None:
        rule = state.policy.order
        self._state = state
        self._levels = Levels(state)
        self._teams = TeamOrder(state, self._levels)
        self._is_custom = callable(rule)
        self._hardest_first: bool = rule == "share_drw"

    def choose(self, candidates: Candidates, now: Seconds) -> Task | None:
        users = candidates.users()
        if len(users) == 1:
            lane = candidates.lane_of(users[0])
        elif self._is_custom or (self._state.keeps_history and self._state.users.has_teams()):
            lane = self._among(candidates.lanes(), now)
        else:
            lane = self._least_served(candidates, now)
        return None if lane is None else lane.first()

    def first_in_line(self, passed: set[User], now: Seconds) -> FirstInLine | None:
        """Whether or not it fits. An overdue task may go before the one that shares choose."""
        rival = self.choose(Waiting(self._state, passed), now)
        if rival is None:
            return None
        overdue = ageing.overdue(self._state, rival, passed, now) if self._state.promises else None
        if overdue is None:
            return FirstInLine(rival, False, False)
        return FirstInLine(overdue, True, overdue is not rival)

    def call_first(self, passed: set[User], now: Seconds) -> FirstInLine | None:
        """The same, and it has now had its turn."""
        first = self.first_in_line(passed, now)
        if first is not None and first.is_out_of_turn:
            ageing.record_jump(self._state, first.task, now)
        return first

    def _least_served(self, candidates: Candidates, now: Seconds) -> Lane | None:
        """The lowest level; then, under MDRF, the largest weighted demand; then the earliest."""
        users = candidates.users()
        if not len(users):
            return None
        lowest = self._levels.measure_all(users, now)
        best: Lane | None = None
        best_level, best_demand = math.inf, 0.0
        # The lowest is asked first, which spares most of the others a search of their lanes.
        for step in range(len(users)):
            user = users[lowest if step == 0 else 0 if step == lowest else step]
            level = user.level
            lane = None if level > best_level else candidates.lane_of(user)
            if lane is None:
                continue
            demand = 0.0
            if self._hardest_first:
                demand = rounded(user.weight * self._state.pool.dominant_share(lane.need.amounts))
            if (
                best is None
                or level < best_level
                or demand > best_demand
                or (demand == best_demand and lane.turn < best.turn)
            ):
                best, best_level, best_demand = lane, level, demand
        return best

    def _among(self, lanes: list[Lane], now: Seconds) -> Lane | None:
        if len(lanes) < 2:
            return lanes[0] if lanes else None
        rule = self._state.policy.order
        if not callable(rule):
            return self._teams.choose(lanes, now)
        # Imported here, since a server needs no NumPy.
        from evenhand.engine.policies.custom import choose_lane

        return choose_lane(rule, lanes, self._state.pool)
