"""The distinct demands seen so far, each a row of `need`."""

import math

import numpy as np

from evenhand.engine.arrays import NONE, TERMS, Records, with_room
from evenhand.engine.machines import Machines, reciprocal
from evenhand.engine.room import Size
from evenhand.engine.slots import Slots
from evenhand.engine.tasks import Demand, UnplaceableError
from evenhand.model.arrays import Ints
from evenhand.model.errors import InputError, suggest


class Shapes:
    def __init__(self, machines: Machines, slots: Slots | None) -> None:
        self.demands: list[Demand] = []
        self.sizes: list[Size] = []
        self.need: Ints = np.zeros((1, len(machines.free)), np.int64)
        self.terms: Records = np.zeros(1, TERMS)
        self._machines = machines
        self._slots = slots
        self._indices: dict[Demand, int] = {}
        self._placeable: dict[Demand, int] = {}

    def index(self, demand: Demand) -> int:
        shape = self._indices.get(demand)
        if shape is not None:
            return shape
        machines = self._machines
        amounts, gpu = demand.amounts, demand.amounts[machines.gpu]
        whole, part = divmod(gpu, machines.whole_device)
        if whole and part:
            raise UnplaceableError(
                f"{gpu / machines.whole_device:g} GPUs is neither whole devices nor a share of "
                f"one. Ask for {whole} or {whole + 1}."
            )
        if self._slots:
            amounts = (*amounts, self._slots.taken_by(amounts))
        size = Size(amounts, whole or int(bool(part)), min(gpu, machines.whole_device))
        shape = self._indices[demand] = len(self.demands)
        self.demands.append(demand)
        self.sizes.append(size)
        self.need, self.terms = with_room(self.need, shape), with_room(self.terms, shape)
        self.need[shape] = (*amounts, whole, size.per_device) if machines.has_gpus else amounts
        self.terms[shape] = (demand.time_limit or math.inf, self._models(demand), demand.nodes)
        return shape

    def admit(self, demand: Demand) -> int:
        """The shape of a demand that the machines could hold, whether or not they are up."""
        shape = self._placeable.get(demand)
        if shape is not None:
            return shape
        if not any(demand.amounts):
            raise InputError("The job asks for nothing. Ask for at least one resource.")
        shape = self.index(demand)
        capable = len(self.capable(shape))
        if capable < demand.nodes:
            raise UnplaceableError(self._refusal(shape, capable))
        self._placeable[demand] = shape
        return shape

    def capable(self, shape: int) -> Ints:
        """The machines that could hold the shape if they were empty and up."""
        capacity = self._machines.capacity[:, : len(self._machines)]
        large = (capacity >= self.need[shape][:, None]).all(axis=0)
        return np.flatnonzero(large & self.right_model(shape))

    def right_model(self, shape: int) -> Records:
        models = self._machines.sites["model"][: len(self._machines)]
        return (models & self.terms["models"][shape]) != 0  # type: ignore[no-any-return]

    def _models(self, demand: Demand) -> int:
        if not demand.gpu_models or not demand.amounts[self._machines.gpu]:
            return NONE
        return sum(self._machines.model_bits.get(model, 0) for model in set(demand.gpu_models))

    def _refusal(self, shape: int, capable: int) -> str:
        machines, demand = self._machines, self.demands[shape]
        asked, describe = np.array(demand.amounts), machines.resources.describe
        allowed = np.flatnonzero(self.right_model(shape))
        if capable:
            return (
                f"Only {capable} of the machines can hold {describe(demand.amounts)}, and the job "
                f"needs {demand.nodes}. Ask for fewer nodes, or for less on each."
            )
        if not len(allowed):
            known = [model for model in machines.model_bits if model]
            fix = suggest(demand.gpu_models[0], known) if known else "The machines name no models."
            return f"No machine has the GPU model {'|'.join(demand.gpu_models)!r}. {fix}"
        granted = np.minimum(machines.amounts()[:, allowed], asked[:, None])
        nearest = int(np.argmax(reciprocal(asked) @ granted))
        refusal = f"No machine can hold {describe(demand.amounts)}"
        if (granted[:, nearest] == asked).all():
            return f"{refusal} in whole slots. Ask for less, or raise slots_per_machine."
        return (
            f"{refusal}. The largest that would fit is {describe(granted[:, nearest].tolist())}, "
            f"on {machines.names[allowed[nearest]]}."
        )
