"""Where a task goes."""

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import NONE
from evenhand.engine.custom import call_rule
from evenhand.engine.machines import Machines
from evenhand.engine.policy import Policy
from evenhand.engine.shapes import Shapes
from evenhand.model.arrays import Floats, Ints
from evenhand.model.machines import CPU


class Placement:
    """Filter, then rank."""

    def __init__(self, policy: Policy, machines: Machines, shapes: Shapes) -> None:
        self._rule = policy.placement
        self._machines = machines
        self._shapes = shapes
        names = machines.resources.names
        self._cpu = names.index(CPU) if CPU in names else NONE
        self._found: Ints = np.zeros(0, np.int64)
        self._scores: Floats = np.zeros(0)

    def choose(self, shape: int, among: Ints, count: int) -> tuple[int, ...]:
        """The best of `among[:count]` for the shape, or nothing if it fits on none."""
        machines = self._machines
        if len(self._found) < count:
            self._found, self._scores = np.zeros(len(among), np.int64), np.zeros(len(among))
        found = self._found
        first_fit = self._rule == "first_fit"
        most = 1 if first_fit and among is machines.everyone else count
        count = kernels.find_machines(
            self._shapes.need, shape, machines.free, among, count, most, found
        )
        if count <= 1:
            return (found.item(0),) if count else ()
        if first_fit:
            return (int(found[:count].min()),)
        self._score(shape, count)
        best = kernels.best_machine(found, count, self._scores, machines.free, machines.per_unit)
        return (found.item(best),)

    def _score(self, shape: int, count: int) -> None:
        machines, need = self._machines, self._shapes.need
        per_unit, found, scores = machines.per_unit, self._found, self._scores
        if callable(self._rule):
            present = np.flatnonzero(per_unit)
            cells = np.ix_(present, found[:count])
            scores[:count] = call_rule(
                self._rule,
                need[shape, present] * per_unit[present],
                machines.free[cells].T * per_unit[present],
                machines.capacity[cells].T * per_unit[present],
            )
        elif self._rule == "entropy":
            kernels.score_entropy(need, shape, per_unit, machines.logs, found, count, scores)
        else:
            kernels.score_best_fit(
                need, shape, per_unit, machines.free, self._cpu, found, count, scores
            )
