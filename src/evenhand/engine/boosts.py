"""Weight that users buy for a time. A fixed amount of it is shared in proportion to their bids."""

import math
from typing import NamedTuple, Self

from evenhand.engine.users import Users
from evenhand.model.config import MarketConfig
from evenhand.model.units import Seconds


class Boost(NamedTuple):
    user: str
    per_hour: float
    until: Seconds

    @classmethod
    def bought(cls, user: str, credits: float, duration: Seconds, now: Seconds) -> Self:
        return cls(user, credits * 3600 / duration, now + duration)


class Boosts:
    def __init__(self, config: MarketConfig, users: Users) -> None:
        self.next_end = math.inf
        self._config = config
        self._users = users
        self._active: list[Boost] = []

    def add(self, boost: Boost, now: Seconds) -> None:
        self._active.append(boost)
        self.refresh(now)

    def refresh(self, now: Seconds) -> None:
        """The house bids too, so that a lone bidder gets more for paying more."""
        self._active = [boost for boost in self._active if boost.until > now]
        self.next_end = min((boost.until for boost in self._active), default=math.inf)
        total = self._config.boost_price + sum(boost.per_hour for boost in self._active)
        factors: dict[str, float] = {}
        for user, per_hour, _ in self._active:
            factors[user] = factors.get(user, 1.0) + (self._config.max_boost - 1) * per_hour / total
        self._users.set_boosts(factors)
