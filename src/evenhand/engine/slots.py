"""The `slots` baseline: machines cut into equal slots, which are counted like a resource."""

import numpy as np

from evenhand.engine.machines import Machines, reciprocal
from evenhand.model.amounts import Amounts
from evenhand.model.arrays import Ints


class Slots:
    """The slot is cut from the largest machine."""

    def __init__(self, machines: Machines, per_machine: int, row: int) -> None:
        self.row = row
        self._machines = machines
        self._per_machine = per_machine
        self._largest: list[int] = []

    def taken_by(self, amounts: Amounts) -> int:
        """As many slots as the largest need requires, and at least one."""
        if not self._largest:
            self._cut_machines()
        needs = (-(-n * self._per_machine // size) for n, size in self._sized(amounts))
        return min(max([1, *needs]), np.iinfo(np.int32).max)

    def _cut_machines(self) -> None:
        amounts = self._machines.amounts()
        sizes = np.round(reciprocal(amounts.sum(axis=1)) @ amounts, 9)
        self._largest = amounts[:, np.argmax(sizes)].tolist()
        counts: Ints = np.array([self._held_by(tuple(each)) for each in amounts.T.tolist()])
        self._machines.set_row(self.row, counts)

    def _held_by(self, capacity: Amounts) -> int:
        # A resource that the machine lacks is left out, or one with no GPU would have no slots.
        whole = (n * self._per_machine // size for n, size in self._sized(capacity))
        return min(whole, default=self._per_machine)

    def _sized(self, amounts: Amounts) -> list[tuple[int, int]]:
        return [(n, size) for n, size in zip(amounts, self._largest, strict=True) if n and size]
