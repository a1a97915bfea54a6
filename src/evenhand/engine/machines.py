"""What each machine has and what is free on it."""

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import with_room
from evenhand.engine.tasks import Task
from evenhand.model import limits
from evenhand.model.amounts import MOST_UNITS, Resources
from evenhand.model.arrays import Floats, Ints
from evenhand.model.errors import InputError, suggest
from evenhand.model.machines import Machine


class Machines:
    """A machine that is down offers nothing, so the scans need not ask which are up."""

    def __init__(self, resources: Resources, rows: int) -> None:
        self.resources = resources
        self.names: list[str] = []
        self.up: list[bool] = []
        self.running: list[dict[int, Task]] = []
        self.capacity: Ints = np.zeros((rows, 1), np.int64)
        self.free: Ints = np.zeros((rows, 1), np.int64)
        self.everyone: Ints = np.zeros(1, np.int64)
        self.freed: Ints = np.zeros(1, np.int64)
        """`freed[:freed_count]` gained room since the last pass."""
        self.freed_count = 0
        self.per_unit: Floats = np.zeros(len(resources.names))
        """One unit of each resource as a fraction of the machines that are up; 0 if it has none."""
        self.logs: Floats = np.zeros((len(resources.names), 1))
        self._indices: dict[str, int] = {}
        self._freed: set[int] = set()
        self._known_totals = [0] * len(resources.names)
        self._totals_changed = False

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        if name not in self._indices:
            raise InputError(f"There is no machine {name!r}. {suggest(name, self.names)}")
        return self._indices[name]

    def add(self, machine: Machine) -> int:
        """Add a machine, which is down until `set_up`."""
        if machine.name in self._indices:
            raise InputError(f"Two machines are named {machine.name!r}. Rename one.")
        index = len(self.names)
        limits.MACHINES.check(index + 1, f"Machine {machine.name!r}")
        units = self.resources.to_units(machine.capacity)
        totals = [total + amount for total, amount in zip(self._known_totals, units, strict=True)]
        if max(totals) >= MOST_UNITS:
            raise InputError(f"Machine {machine.name!r} makes the cluster too large to count.")
        self._known_totals = totals
        self.capacity = with_room(self.capacity, index, axis=1)
        self.free = with_room(self.free, index, axis=1)
        self.logs = with_room(self.logs, index, axis=1)
        self.everyone = with_room(self.everyone, index)
        self.freed = with_room(self.freed, index)
        self.capacity[: len(units), index] = units
        self.everyone[index] = self._indices[machine.name] = index
        self.names.append(machine.name)
        self.up.append(False)
        self.running.append({})
        return index

    def set_up(self, machine: int, up: bool) -> None:
        if up == self.up[machine]:
            return
        self.up[machine] = up
        self.free[:, machine] += self.capacity[:, machine] * (1 if up else -1)
        self._totals_changed = True
        self.mark_freed(machine)

    def set_row(self, row: int, capacity: Ints) -> None:
        """Give every machine a capacity for a count that is not a resource."""
        count = len(self)
        self.free[row, :count] += (capacity - self.capacity[row, :count]) * self.up
        self.capacity[row, :count] = capacity

    def mark_freed(self, machine: int) -> None:
        if machine not in self._freed:
            self._freed.add(machine)
            self.freed[self.freed_count] = machine
            self.freed_count += 1

    def forget_freed(self) -> None:
        self._freed.clear()
        self.freed_count = 0

    def amounts(self) -> Ints:
        """Each machine's resources, a column for each, whether it is up or down."""
        return self.capacity[: len(self.per_unit), : len(self)]

    def totals(self) -> Ints:
        return self.amounts()[:, self.up].sum(axis=1)  # type: ignore[no-any-return]

    def refresh(self) -> None:
        """Catch up with machines that came or went. Deferred, so that adding many is linear."""
        if self._totals_changed:
            self.per_unit[:] = reciprocal(self.totals())
            kernels.take_logs(self.free, len(self), self.per_unit, self.logs)
            self._totals_changed = False


def reciprocal(totals: Ints) -> Floats:
    return np.where(totals > 0, 1 / np.maximum(totals, 1), 0.0)
