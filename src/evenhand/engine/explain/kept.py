"""The room that reservations keep, for showing."""

import math
from typing import NamedTuple

from evenhand.engine.state.state import State
from evenhand.model.units import Seconds


class Kept(NamedTuple):
    task: int
    machine: str
    start: Seconds | None
    """When time limits leave the task its room, if they tell."""
    amounts: dict[str, float]
    """What is idle now, and that only a task which ends in time may take."""
    devices: list[int]
    """The same of the GPUs."""


def kept_room(state: State) -> list[Kept]:
    found = []
    for each in state.reservations.all:
        for machine in each.machines:
            free, open_to_all = machine.free, machine.free.within(machine.leftover)
            amounts = zip(free.amounts, open_to_all.amounts, strict=True)
            devices = zip(free.devices, open_to_all.devices, strict=True)
            found.append(
                Kept(
                    each.task.id,
                    machine.name,
                    each.start if each.start < math.inf else None,
                    state.pool.resources.from_units(
                        [max(n - max(left, 0), 0) for n, left in amounts]
                    ),
                    [index for index, (n, left) in enumerate(devices) if n > max(left, 0)],
                )
            )
    return found
