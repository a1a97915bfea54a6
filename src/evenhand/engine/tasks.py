"""What drivers ask of the engine, and what it answers."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evenhand.model.amounts import Amounts
from evenhand.model.errors import InputError
from evenhand.model.units import Seconds

Devices = tuple[int, ...]


class Demand(NamedTuple):
    """What a task asks for. Tasks with equal demands have the same shape."""

    amounts: Amounts
    time_limit: Seconds | None = None
    gpu_models: tuple[str, ...] = ()
    nodes: int = 1
    """A gang: the amounts on each of this many machines, all started together."""


class Start(NamedTuple):
    task: int
    machines: tuple[str, ...]
    devices: tuple[Devices, ...] = ()
    """The GPUs on each machine, numbered from 0. Empty for a task that has none."""


class Evict(NamedTuple):
    """End the task by then. It holds its resources until it is reported finished or requeued."""

    task: int
    by: Seconds


Purpose = Literal["drain", "room", "empty"]


class Migrate(NamedTuple):
    """Move a running task. It holds room on both machines until the move is reported ended."""

    task: int
    source: str
    target: str
    purpose: Purpose


Decision = Start | Evict | Migrate


class UnplaceableError(InputError):
    """The task could never start, even if every machine were empty and up."""


Spot = tuple[tuple[int, ...], tuple[Devices, ...]]
"""Machines, and the devices on each."""


@dataclass(slots=True, eq=False)
class Task:
    """The engine's record of a task. Users, shapes and machines are rows of its arrays."""

    id: int
    user: int
    shape: int
    turn: int
    """Its place in the order of submission."""
    submitted: Seconds
    machines: tuple[int, ...] = ()
    """Empty while it waits."""
    devices: tuple[Devices, ...] = ()
    started: Seconds = 0.0
    deadline: Seconds = math.inf
    """When its time limit ends. The engine never knows when it really will."""
    evictions: int = 0
    moved: Seconds = -math.inf

    def devices_on(self, machine: int) -> Devices:
        return self.devices[self.machines.index(machine)] if self.devices else ()
