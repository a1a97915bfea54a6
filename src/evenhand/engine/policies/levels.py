"""How well a user has been served, by the measure of the policy's order."""

from __future__ import annotations

from typing import final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.state.numbers import largest, rounded
from evenhand.engine.state.state import State
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds


@final
class Levels:
    """A level is a user's dominant use divided by their weight. The lowest goes first."""

    def __init__(self, state: State) -> None:
        rule = state.policy.order
        self._pool = state.pool
        self._keeps_history = state.keeps_history
        self._counts_nothing: bool = rule == "submission"
        self._counts_slots: bool = rule == "slots"
        self._present = 1.0 if rule == "share_history" else 0.0
        self._use = state.pool.per_unit[:]

    def measure_all(self, users: vec[User], now: Seconds) -> i64:
        """Set the `level` of each, and return the place of the lowest."""
        lowest: i64 = 0
        for place in range(len(users)):
            user = users[place]
            user.level = self.of(user, now)
            if user.level < users[lowest].level:
                lowest = place
        return lowest

    def of(self, user: User, now: Seconds) -> float:
        if self._keeps_history:
            self.measure(user, now, self._use)
            return rounded(largest(self._use) / user.weight)
        if self._counts_nothing:
            return 0.0
        if self._counts_slots:
            return rounded(float(user.held[self._pool.rows - 1]) / user.weight)
        return rounded(self._pool.dominant_share(user.held) / user.weight)

    def measure(self, user: User, now: Seconds, use: vec[float]) -> None:
        """Fill `use` with what counts of each resource, under an order that keeps history."""
        user.usage.measure(self._present, self._pool.weighted_per_unit, now, use)
