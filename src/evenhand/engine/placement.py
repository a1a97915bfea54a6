"""Where a task goes."""

import math

import numpy as np

from evenhand.engine import kernels, scores
from evenhand.engine.arrays import NONE, WINNER, Records
from evenhand.engine.custom import call_rule
from evenhand.engine.fragmentation import Fragmentation
from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Devices, Spot
from evenhand.model.arrays import Floats, Ints
from evenhand.model.machines import CPU
from evenhand.model.units import Seconds

# What a unit of ln DRE is worth, in GPUs of fragmentation.
_ENTROPY_WEIGHT = 0.55
_REMEMBERED_SHAPES = 251
_RULES = {"first_fit": scores.FIRST_FIT, "best_fit": scores.BEST_FIT, "fragmentation": scores.EQUAL}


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
        self._code = NONE if callable(self._rule) else _RULES.get(self._rule, scores.ENTROPY)
        self._is_plain = self._code != NONE and not minds_gpus
        self._parts: Floats = np.zeros((2, len(names)))
        self._winners: Records = np.zeros((1, 0), WINNER)

    def choose(self, shape: int, now: Seconds, is_known_to_fit: bool = False) -> Spot | None:
        """The best machines and devices for a waiting shape, if it fits."""
        machines, shapes = self._machines, self._shapes
        nodes = shapes.demands[shape].nodes
        everywhere = nodes > 1 or self._ledger.queue.may_fit_anywhere(shape)
        among = machines.everyone if everywhere else machines.freed
        count = len(machines.names) if everywhere else machines.freed_count
        if nodes > 1 or not self._is_plain:
            return self._rank_all(shape, nodes, among, count, now)
        if count == 1 and is_known_to_fit:
            machine = among.item(0)
        elif (machine := self._best(shape, among, count, everywhere, now)) == NONE:
            return None
        devices = shapes.sizes[shape].devices
        return (machine,), (self._devices(shape, machine, None, now),) if devices else ()

    def _best(self, shape: int, among: Ints, count: int, everywhere: bool, now: Seconds) -> int:
        machines, shapes = self._machines, self._shapes
        if self._winners.shape[1] < len(machines.blocks):
            self._winners = np.zeros((_REMEMBERED_SHAPES, len(machines.blocks)), WINNER)
        return scores.best_machine(
            self._code,
            self._packs,
            shapes.need,
            shapes.terms,
            shape,
            machines.per_unit,
            self._cpu,
            self._parts,
            machines.free,
            machines.spare,
            machines.capacity,
            machines.sites,
            machines.logs,
            now,
            among,
            count,
            everywhere,
            machines.blocks,
            self._winners,
        )

    def _rank_all(
        self, shape: int, nodes: int, among: Ints, count: int, now: Seconds
    ) -> Spot | None:
        """For a gang, a score in Python, or one that depends on the GPUs' fragmentation."""
        machines, shapes = self._machines, self._shapes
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
        found, values, machines = self._found, self._scores, self._machines
        best = scores.best_scored(found, count, values, machines.free, machines.per_unit)
        machine = found.item(best)
        found[best], values[best] = found[count - 1], values[count - 1]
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
        per_unit, found, values = machines.per_unit, self._found, self._scores
        if callable(self._rule):
            present = np.flatnonzero(per_unit)
            cells = np.ix_(present, found[:count])
            values[:count] = call_rule(
                self._rule,
                need[shape, present] * per_unit[present],
                machines.free[cells].T * per_unit[present],
                machines.capacity[cells].T * per_unit[present],
            )
        else:
            terms = self._code, need, shape, per_unit, self._cpu, self._parts
            scores.score_machines(*terms, machines.free, machines.logs, found, count, values)
        if growth is not None:
            values[:count] = _ENTROPY_WEIGHT * values[:count] - growth["gpus"][found[:count]]
