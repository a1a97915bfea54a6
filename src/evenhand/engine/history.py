"""What each user holds and has held, with GPUs weighted by model and the past decaying."""

import math

import numpy as np

from evenhand.engine.arrays import with_room
from evenhand.engine.machines import Machines, reciprocal
from evenhand.model.amounts import Amounts
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled, scan
from evenhand.model.config import Config
from evenhand.model.units import Seconds


class History:
    """`past` is a mean of `holding` in which each moment's weight halves every half-life."""

    def __init__(self, config: Config, machines: Machines) -> None:
        resources = len(machines.per_unit)
        self.holding: Floats = np.zeros((1, resources))
        self.past: Floats = np.zeros((1, resources))
        self.updated: Floats = np.zeros(1)
        self.per_unit: Floats = np.zeros(resources)
        self._rate = math.log(2) / config.half_life if config.half_life else 0.0
        self._gpu_weights = config.gpu_weights
        self._machines = machines

    def make_room(self, user: int) -> None:
        if user >= len(self.updated):
            self.holding, self.past = with_room(self.holding, user), with_room(self.past, user)
            self.updated = with_room(self.updated, user)

    def book(
        self, user: int, need: Ints, shape: int, machine: int, sign: int, now: Seconds
    ) -> None:
        _book(
            self.holding,
            self.past,
            self.updated,
            self._rate,
            now,
            user,
            need,
            shape,
            sign,
            self._machines.gpu,
            self.gpu_weight(machine) if self._gpu_weights else 1.0,
        )

    def remember(
        self, user: int, amounts: Amounts, model: str, start: Seconds, end: Seconds, now: Seconds
    ) -> None:
        """Count a run that the engine did not see."""
        _advance(self.holding, self.past, self.updated, self._rate, now, user)
        weighted = np.array(amounts, np.float64)
        weighted[self._machines.gpu] *= self._gpu_weights.get(model, 1.0)
        since_end, since_start = (max(now - time, 0) * self._rate for time in (end, start))
        self.past[user] += weighted * (math.exp(-since_end) - math.exp(-since_start))

    def gpu_weight(self, machine: int) -> float:
        return self._gpu_weights.get(self._machines.models[machine], 1.0)

    def refresh(self) -> None:
        machines = self._machines
        amounts = machines.amounts().astype(np.float64)
        amounts[machines.gpu] *= list(map(self.gpu_weight, range(len(machines))))
        self.per_unit[:] = reciprocal(amounts[:, machines.up[: len(machines)]].sum(axis=1))

    def use(self, users: Ints, count: int, present: float, past: float, now: Seconds) -> Floats:
        """A mix of holding and past, as fractions of the cluster, for each of `users[:count]`."""
        arrays = self.holding, self.past, self.updated
        return _use(*arrays, self._rate, now, users, count, present, past, self.per_unit)


@scan
def _advance(
    holding: Floats, past: Floats, updated: Floats, rate: float, now: float, user: int
) -> None:
    faded = -math.expm1(-rate * max(now - updated[user], 0.0))
    for row in range(holding.shape[1]):
        past[user, row] += (holding[user, row] - past[user, row]) * faded
    updated[user] = now


@scan
def _book(
    holding: Floats,
    past: Floats,
    updated: Floats,
    rate: float,
    now: float,
    user: int,
    need: Ints,
    shape: int,
    sign: int,
    gpu: int,
    gpu_weight: float,
) -> None:
    _advance(holding, past, updated, rate, now, user)
    for row in range(holding.shape[1]):
        # Whole numbers, so that giving back what was taken leaves exactly zero.
        holding[user, row] += sign * np.rint(need[shape, row] * (gpu_weight if row == gpu else 1.0))


@compiled
def _use(
    holding: Floats,
    past: Floats,
    updated: Floats,
    rate: float,
    now: float,
    users: Ints,
    count: int,
    of_present: float,
    of_past: float,
    per_unit: Floats,
) -> Floats:
    use = np.empty((count, len(per_unit)))
    for index in range(count):
        user = users[index]
        faded = -math.expm1(-rate * max(now - updated[user], 0.0))
        for row in range(len(per_unit)):
            mean = past[user, row] + (holding[user, row] - past[user, row]) * faded
            use[index, row] = (of_present * holding[user, row] + of_past * mean) * per_unit[row]
    return use
