"""GPUs that common tasks could not use (after Weng et al., ATC 2023)."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from evenhand.engine.arrays import NONE, Records
from evenhand.engine.machines import Machines
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Demand
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled, scan
from evenhand.model.machines import GPU

_COVERAGE = 0.95
_MOST_SHAPES = 512
_MEMORY = 20_000
"""After this many tasks all counts are halved, so that the shapes follow the workload."""
_MOST_CACHED_CELLS = 2_000_000

_GROWTH = np.dtype([("version", np.int64), ("gpus", np.float64), ("device", np.int64)])


class Fragmentation:
    """Learns the common shapes from submissions, unless it is told them."""

    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self._machines = machines
        self._shapes = shapes
        self._seen = Counter[Demand]()
        self._count = self._relearn_at = 0
        self._told = False
        self._common: Ints = np.zeros(0, np.int64)
        self._popularity: Floats = np.zeros(0)
        self._cache: dict[int, Records] = {}

    def observe(self, demand: Demand) -> None:
        self._seen[demand._replace(time_limit=None, nodes=1)] += 1
        self._count += 1

    def expect(self, counts: Mapping[Demand, int]) -> None:
        self._choose_common(Counter(counts))
        self._told = True

    def growth(self, shape: int, found: Ints, count: int) -> Records:
        """For each machine, the least growth in GPUs and the device that gives it.

        Only those in `found[:count]` are brought up to date, and only if they have changed.
        """
        machines, shapes = self._machines, self._shapes
        if not self._told and self._count > self._relearn_at:
            self._learn()
        cached = self._cache.get(shape)
        if cached is None or len(cached) < len(machines):
            if len(self._cache) * len(machines) > _MOST_CACHED_CELLS:
                self._cache.clear()
            cached = self._cache[shape] = np.zeros(len(machines), _GROWTH)
        _update(
            cached,
            found[:count],
            shape,
            shapes.need,
            shapes.terms,
            self._common,
            self._popularity,
            machines.free,
            machines.sites,
            machines.device_free,
            machines.whole_device,
        )
        return cached

    def _learn(self) -> None:
        if self._count > _MEMORY:
            self._seen = +Counter({demand: count // 2 for demand, count in self._seen.items()})
            self._count = self._seen.total()
        machines = self._machines
        # One imagined task for all the GPUs of each kind of machine, so that from the very first
        # task, large machines are not broken up for nothing.
        imagined = Counter(
            Demand(machines.resources.to_units({GPU: float(devices)}))
            for devices in np.unique(machines.sites["devices"]).tolist()
            if devices
        )
        self._choose_common(self._seen + imagined)
        self._relearn_at = min(int(self._count * 1.25), _MEMORY)

    def _choose_common(self, counts: Counter[Demand]) -> None:
        ranked = counts.most_common(_MOST_SHAPES)
        sizes = np.array([count for _, count in ranked], np.float64)
        kept = int(np.searchsorted(np.cumsum(sizes), _COVERAGE * counts.total())) + 1
        self._common = np.array([self._shapes.index(each) for each, _ in ranked[:kept]], np.int64)
        self._popularity = sizes[:kept] / sizes[:kept].sum()
        self._cache.clear()


@scan
def _stranded(
    room: Ints, devices: Ints, model: int, need: Ints, terms: Records, common: Ints, weights: Floats
) -> float:
    """`room` has the counted rows. `need` ends with whole devices and the amount on each."""
    idle = whole = largest = 0
    for free in devices:
        idle, largest = idle + free, max(largest, free)
    for free in devices:
        whole += free == largest
    total = 0.0
    for index, shape in enumerate(common):
        per_device = need[shape, -1]
        runs = 0 < per_device <= largest and need[shape, -2] <= whole
        runs &= terms[shape].models & model != 0
        for row in range(len(room)):
            runs &= need[shape, row] <= room[row]
        unusable = 0 if runs else idle
        if runs:
            for free in devices:
                unusable += free * (free < per_device)
        total += weights[index] * unusable
    return total


@compiled
def _update(
    cached: Records,
    found: Ints,
    shape: int,
    need: Ints,
    terms: Records,
    common: Ints,
    weights: Floats,
    free: Ints,
    sites: Records,
    device_free: Ints,
    whole_device: int,
) -> None:
    whole, per_device = need[shape, -2], need[shape, -1]
    for machine in found:
        site, entry = sites[machine], cached[machine]
        if entry.version == site.version:
            continue
        entry.version, entry.gpus, entry.device = site.version, 0.0, NONE
        if not site.devices:
            continue
        room = free[:-2, machine].copy()
        devices = device_free[site.first_device : site.first_device + site.devices].copy()
        before = _stranded(room, devices, site.model, need, terms, common, weights)
        for row in range(len(room)):
            room[row] -= need[shape, row]
        least = np.inf
        if whole or not per_device:
            left = whole
            for device in range(len(devices)):
                if left and devices[device] == whole_device:
                    devices[device], left = 0, left - 1
            least = _stranded(room, devices, site.model, need, terms, common, weights)
        else:
            # From the fullest device up, so that a tie keeps the emptier ones as they are.
            tried = per_device - 1
            while True:
                best = NONE
                for device in range(len(devices)):
                    if devices[device] > tried and (
                        best == NONE or devices[device] < devices[best]
                    ):
                        best = device
                if best == NONE:
                    break
                tried = devices[best]
                devices[best] -= per_device
                after = _stranded(room, devices, site.model, need, terms, common, weights)
                devices[best] = tried
                if after < least - 1e-9 * whole_device:
                    least, entry.device = after, best
        entry.gpus = (least - before) / whole_device
