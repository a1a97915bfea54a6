"""The distinct demands seen so far, each a row of `need`."""

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import with_room
from evenhand.engine.machines import Machines, reciprocal
from evenhand.engine.slots import Slots
from evenhand.engine.tasks import Demand, UnplaceableError
from evenhand.model.arrays import Ints
from evenhand.model.errors import InputError


class Shapes:
    def __init__(self, machines: Machines, slots: Slots | None) -> None:
        self.demands: list[Demand] = []
        self.need: Ints = np.zeros((1, len(machines.free)), np.int64)
        self._machines = machines
        self._slots = slots
        self._indices: dict[Demand, int] = {}
        self._placeable: dict[Demand, int] = {}

    def index(self, demand: Demand) -> int:
        shape = self._indices.get(demand)
        if shape is None:
            shape = self._indices[demand] = len(self.demands)
            self.demands.append(demand)
            self.need = with_room(self.need, shape)
            self.need[shape, : len(demand.amounts)] = demand.amounts
            if self._slots:
                self.need[shape, self._slots.row] = self._slots.taken_by(demand.amounts)
        return shape

    def admit(self, demand: Demand) -> int:
        """The shape of a demand that some machine could hold, whether or not it is up."""
        shape = self._placeable.get(demand)
        if shape is not None:
            return shape
        if not any(demand.amounts):
            raise InputError("The job asks for nothing. Ask for at least one resource.")
        machines = self._machines
        if not machines:
            raise UnplaceableError("There are no machines. Add one.")
        if self._slots:
            self._slots.count_machines()
        shape = self.index(demand)
        found = np.zeros(1, np.int64)
        if not kernels.find_machines(
            self.need, shape, machines.capacity, machines.everyone, len(machines), 1, found
        ):
            raise UnplaceableError(self._too_large(demand))
        self._placeable[demand] = shape
        return shape

    def _too_large(self, demand: Demand) -> str:
        machines = self._machines
        asked = np.array(demand.amounts)
        granted = np.minimum(machines.amounts(), asked[:, None])
        nearest = int(np.argmax(reciprocal(asked) @ granted))
        describe = machines.resources.describe
        refusal = f"No machine can hold {describe(demand.amounts)}"
        if (granted[:, nearest] == asked).all():
            return f"{refusal} in whole slots. Ask for less, or raise slots_per_machine."
        return (
            f"{refusal}. The largest that would fit is {describe(granted[:, nearest].tolist())}, "
            f"on {machines.names[nearest]}."
        )
