"""Where a task goes."""

import math

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import NONE, Records
from evenhand.engine.custom import call_rule
from evenhand.engine.fragmentation import Fragmentation
from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Devices, Spot
from evenhand.model.arrays import Floats, Ints
from evenhand.model.machines import CPU
from evenhand.model.units import Seconds

# What a unit of ln DRE is worth, in GPUs of fragmentation.
_ENTROPY_WEIGHT = 0.55


class Placement:
    """Filter, then rank."""

    def __init__(self, ledger: Ledger) -> None:
        self._rule = ledger.policy.placement
        self._ledger = ledger
        self._packs = bool(ledger.config.consolidation.every)
        self._machines = machines = ledger.machines
        self._shapes = ledger.shapes
        names = machines.resources.names
        self._cpu = names.index(CPU) if CPU in names else NONE
        self._found: Ints = np.zeros(0, np.int64)
        self._scores: Floats = np.zeros(0)
        minds_gpus = machines.has_gpus and self._rule in ("fragmentation", "entropy_fragmentation")
        self.fragmentation = Fragmentation(machines, ledger.shapes) if minds_gpus else None

    def choose(self, shape: int, now: Seconds) -> Spot | None:
        """The best machines and devices for a waiting shape, if it fits."""
        machines, shapes = self._machines, self._shapes
        nodes = shapes.demands[shape].nodes
        everywhere = nodes > 1 or self._ledger.queue.may_fit_anywhere(shape)
        among = machines.everyone if everywhere else machines.freed
        count = len(machines.names) if everywhere else machines.freed_count
        if len(self._found) < count:
            self._found, self._scores = np.zeros(len(among), np.int64), np.zeros(len(among))
        found, first_fit = self._found, self._rule == "first_fit"
        count = kernels.find_machines(
            shapes.need,
            shapes.terms,
            shape,
            machines.free,
            machines.spare,
            machines.sites,
            now,
            among,
            count,
            nodes if first_fit and everywhere and not self._packs else count,
            found,
        )
        if count < nodes:
            return None
        if self._packs and count > nodes:
            # Otherwise a machine that was just emptied would be filled again.
            used = found[:count][machines.in_use(found[:count])]
            if len(used) >= nodes:
                count = len(used)
                found[:count] = used
        growth = self.fragmentation.growth(shape, found, count) if self.fragmentation else None
        if count == 1:
            chosen: tuple[int, ...] = (found.item(0),)
        elif first_fit:
            chosen = tuple(sorted(found[:count].tolist())[:nodes])
        else:
            self._score(shape, count, growth)
            chosen = tuple([self._take_best(count - taken) for taken in range(nodes)])
        if not shapes.sizes[shape].devices:
            return chosen, ()
        return chosen, tuple(self._devices(shape, machine, growth, now) for machine in chosen)

    def _take_best(self, count: int) -> int:
        found, scores, machines = self._found, self._scores, self._machines
        best = kernels.best_machine(found, count, scores, machines.free, machines.per_unit)
        machine = found.item(best)
        found[best], scores[best] = found[count - 1], scores[count - 1]
        return machine

    def _devices(self, shape: int, machine: int, growth: Records | None, now: Seconds) -> Devices:
        size = self._shapes.sizes[shape]
        ends = now + (self._shapes.demands[shape].time_limit or math.inf)
        room = self._ledger.reservations.room_for(machine, ends)
        device = NONE if growth is None else int(growth["device"][machine])
        if device != NONE and room.devices[device] >= size.per_device:
            return (device,)
        return room.tightest(size)

    def _score(self, shape: int, count: int, growth: Records | None) -> None:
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
        elif self._rule == "best_fit":
            kernels.score_best_fit(
                need, shape, per_unit, machines.free, self._cpu, found, count, scores
            )
        elif self._rule == "fragmentation":
            scores[:count] = 0
        else:
            kernels.score_entropy(need, shape, per_unit, machines.logs, found, count, scores)
        if growth is not None:
            scores[:count] = _ENTROPY_WEIGHT * scores[:count] - growth["gpus"][found[:count]]
