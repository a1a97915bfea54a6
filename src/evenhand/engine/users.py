"""Each user's weight and what they hold."""

from collections.abc import Mapping

import numpy as np

from evenhand.engine.arrays import with_room
from evenhand.model import limits
from evenhand.model.arrays import Floats, Ints
from evenhand.model.config import UserConfig
from evenhand.model.errors import InputError


class Users:
    def __init__(self, configured: Mapping[str, UserConfig], rows: int) -> None:
        self.names: list[str] = []
        self.weights: Floats = np.zeros(1)
        self.held: Ints = np.zeros((1, rows), np.int64)
        self._indices: dict[str, int] = {}
        for name, user in configured.items():
            self.set_weight(name, user.weight)

    def index(self, name: str) -> int:
        user = self._indices.get(name)
        if user is None:
            user = len(self.names)
            limits.USERS.check(user + 1, f"User {name!r}")
            self._indices[name] = user
            self.names.append(name)
            self.weights = with_room(self.weights, user)
            self.held = with_room(self.held, user)
            self.weights[user] = 1.0
        return user

    def set_weight(self, name: str, weight: float) -> None:
        if not limits.LEAST_WEIGHT <= weight <= limits.MOST_WEIGHT:
            raise InputError(
                f"A weight of {weight:g} is out of range. "
                f"Use {limits.LEAST_WEIGHT} to {limits.MOST_WEIGHT:,}."
            )
        user = self.index(name)
        self.weights[user] = weight
