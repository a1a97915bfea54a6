"""What each machine has and what is free on it."""

import math

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import BLOCK, SITE, Records, with_room
from evenhand.engine.room import Room, Size
from evenhand.engine.tasks import Devices, Task
from evenhand.model import limits
from evenhand.model.amounts import MOST_UNITS, Amounts, Resources
from evenhand.model.arrays import Floats, Ints
from evenhand.model.errors import InputError, suggest
from evenhand.model.machines import GPU, Machine


class Machines:
    """A machine that is down offers nothing, so the scans need not ask which are up.

    The first `counted` rows go up and down with each task. If there are GPUs, two more follow: the
    devices that are wholly free, and the most that is free on any one.
    """

    def __init__(self, resources: Resources, counted: int, has_gpus: bool) -> None:
        self.resources = resources
        self.counted = counted
        self.has_gpus = has_gpus
        self.gpu = resources.names.index(GPU)
        self.whole_device = resources.scales[self.gpu]
        self.names: list[str] = []
        self.up: Records = np.zeros(1, np.bool_)
        self.up_count = 0
        self.models: list[str] = []
        self.model_bits = {"": 1}
        self.running: list[dict[int, Task]] = []
        self.capacity: Ints = np.zeros((counted + 2 * has_gpus, 1), np.int64)
        self.free: Ints = self.capacity.copy()
        self.spare: Ints = self.capacity.copy()
        """On a reserved machine, what a task may take if it could outlast the reservation."""
        self.outside: Ints = self.capacity.copy()
        """What is taken by work that is not the engine's, and has no end in sight."""
        self.sites: Records = np.zeros(1, SITE)
        self.blocks: Ints = np.zeros(1, np.int64)
        """A version for each block of machines, which goes up with any change to one of them."""
        self.device_free: Ints = np.zeros(1, np.int64)
        self.everyone: Ints = np.zeros(1, np.int64)
        self.freed: Ints = np.zeros(1, np.int64)
        """`freed[:freed_count]` gained room since the last pass."""
        self.freed_count = 0
        self.freed_set: set[int] = set()
        self.per_unit: Floats = np.zeros(len(resources.names))
        """One unit of each resource as a fraction of the machines that are up; 0 if it has none."""
        self.logs: Floats = np.zeros((len(resources.names), 1))
        self._indices: dict[str, int] = {}
        self._device_starts = [0]
        self._outside_devices: dict[int, Devices] = {}
        self._known_totals = [0] * len(resources.names)
        self._totals_changed = False

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        if name not in self._indices:
            raise InputError(f"There is no machine {name!r}. {suggest(name, self.names)}")
        return self._indices[name]

    def named(self, machines: tuple[int, ...]) -> tuple[str, ...]:
        if len(machines) == 1:
            return (self.names[machines[0]],)
        return tuple(self.names[machine] for machine in machines)

    def add(self, machine: Machine) -> int:
        """Add a machine, which is down until `set_up`."""
        index, place = len(self.names), f"Machine {machine.name!r}"
        units = self.resources.to_units(machine.capacity)
        totals = [total + amount for total, amount in zip(self._known_totals, units, strict=True)]
        devices, part = divmod(units[self.gpu], self.whole_device)
        first, model = self._device_starts[-1], (machine.gpu_model or "").lower()
        if machine.name in self._indices:
            raise InputError(f"Two machines are named {machine.name!r}. Rename one.")
        if max(totals) >= MOST_UNITS:
            raise InputError(f"{place} makes the cluster too large to count.")
        if part:
            raise InputError(f"{place} has part of a GPU. Give a whole number of devices.")
        limits.MACHINES.check(index + 1, place)
        limits.GPUS.check(first + devices, place)
        limits.GPU_MODELS.check(len(self.model_bits) - (model in self.model_bits), place)
        self._known_totals = totals
        self._grow(index, first + devices)
        self.capacity[: len(units), index] = units
        self.everyone[index] = self._indices[machine.name] = index
        bit = self.model_bits.setdefault(model, 1 << len(self.model_bits))
        self.sites[index] = (math.inf, bit, 1, first, devices)
        self._device_starts.append(first + devices)
        self.names.append(machine.name)
        self.models.append(model)
        self.running.append({})
        if devices:
            self.devices(index)[:] = self.whole_device
            self.capacity[-2:, index] = self.free[-2:, index] = devices, self.whole_device
        return index

    def _grow(self, index: int, devices: int) -> None:
        self.capacity = with_room(self.capacity, index, axis=1)
        self.free = with_room(self.free, index, axis=1)
        self.spare = with_room(self.spare, index, axis=1)
        self.outside = with_room(self.outside, index, axis=1)
        self.logs = with_room(self.logs, index, axis=1)
        self.up = with_room(self.up, index)
        self.sites = with_room(self.sites, index)
        self.blocks = with_room(self.blocks, index // BLOCK)
        self.everyone = with_room(self.everyone, index)
        self.freed = with_room(self.freed, index)
        self.device_free = with_room(self.device_free, devices)

    def set_up(self, machine: int, up: bool) -> None:
        if up == self.up[machine]:
            return
        sign = 1 if up else -1
        self.up[machine] = up
        self.up_count += sign
        self.free[: self.counted, machine] += self.capacity[: self.counted, machine] * sign
        self._totals_changed = True
        self.mark_freed(machine)

    def set_outside(self, machine: int, amounts: Amounts, devices: Devices) -> None:
        """GPUs count only as devices, since an outsider may be on one that a task also has."""
        rows = len(amounts)
        taken = np.minimum(amounts, self.capacity[:rows, machine])
        self.free[:rows, machine] += self.outside[:rows, machine] - taken
        self.outside[:rows, machine] = taken
        if self.has_gpus:
            whole = Size((), 1, self.whole_device)
            self.book_devices(machine, whole, self._outside_devices.get(machine, ()), -1)
            self.book_devices(machine, whole, devices, 1)
            self._outside_devices[machine] = devices
            none_left = 0 < len(devices) == len(self.devices(machine))
            self.outside[-2:, machine] = len(devices), self.whole_device * none_left
        self.sites["version"][machine] += 1
        self._totals_changed = True
        self.mark_freed(machine)

    def could_hold(self, machine: int, need: Ints) -> bool:
        """Once all the engine's tasks on it have ended."""
        usable = self.capacity[:, machine] - self.outside[:, machine]
        return bool(self.up[machine] and (need <= usable).all())

    def in_use(self, machines: Ints) -> Records:
        """Of machines that are up, whether anything is on each or on its way there."""
        used: Records = (self.free[:, machines] != self.capacity[:, machines]).any(axis=0)
        return used

    def set_row(self, row: int, capacity: Ints) -> None:
        """Give every machine a capacity for a count that is not a resource."""
        count = len(self)
        self.free[row, :count] += (capacity - self.capacity[row, :count]) * self.up[:count]
        self.capacity[row, :count] = capacity
        self.blocks += 1

    def devices(self, machine: int) -> Ints:
        return self.device_free[self._device_starts[machine] : self._device_starts[machine + 1]]

    def book_devices(self, machine: int, size: Size, devices: Devices, sign: int) -> None:
        free = self.devices(machine)
        free[list(devices)] -= sign * size.per_device
        self.free[-2:, machine] = self._device_rows(free.tolist())

    def room(self, machine: int) -> Room:
        devices = self.devices(machine).tolist() if self.has_gpus else []
        return Room(self.free[: self.counted, machine].tolist(), devices)

    def hold(self, machine: int, until: float, spare: Room) -> None:
        self.sites["until"][machine] = until
        self.blocks[machine // BLOCK] += 1
        extra = self._device_rows(spare.devices) if self.has_gpus else ()
        self.spare[:, machine] = (*spare.amounts, *extra)

    def lift_hold(self, machine: int) -> None:
        self.sites["until"][machine] = math.inf
        self.mark_freed(machine)

    def _device_rows(self, devices: list[int]) -> tuple[int, int]:
        return devices.count(self.whole_device), max([0, *devices])

    def mark_freed(self, machine: int) -> None:
        if machine not in self.freed_set:
            self.freed_set.add(machine)
            self.freed[self.freed_count] = machine
            self.freed_count += 1

    def forget_freed(self) -> None:
        self.freed_set.clear()
        self.freed_count = 0

    def amounts(self) -> Ints:
        """Each machine's resources, a column for each, whether it is up or down."""
        return self.capacity[: len(self.per_unit), : len(self)]

    def totals(self) -> Ints:
        return self.amounts() @ self.up[: len(self)]

    def refresh(self) -> bool:
        """Catch up with machines that came or went, and say whether any did.

        Deferred, so that adding many is linear.
        """
        if not self._totals_changed:
            return False
        self.per_unit[:] = reciprocal(self.totals())
        kernels.take_logs(self.free, len(self), self.per_unit, self.logs)
        self.blocks += 1
        self._totals_changed = False
        return True


def reciprocal(totals: Ints | Floats) -> Floats:
    return 1 / np.where(totals > 0, totals, np.inf)
