"""Tasks that an admin has put before everyone's. They pass reservations, but not quotas."""

from __future__ import annotations

from typing import Final, final

from evenhand.engine.policies.backfill import Backfill, MachineTest
from evenhand.engine.policies.placement import Placement
from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Spot, Task
from evenhand.model.units import Seconds

MOST_BLOCKED: Final = 4


@final
class _NotForAnEarlier(MachineTest):
    def __init__(self, task: Task) -> None:
        self._task = task

    def admits(self, machine: MachineState) -> bool:
        held = machine.reservation
        return held is None or not held.task.is_first() or held.task.turn >= self._task.turn


def start_or_reserve(
    state: State, placement: Placement, backfill: Backfill, task: Task, now: Seconds
) -> Spot | None:
    """Where it starts now. Otherwise it takes the machines that will have room first."""
    need, test, reservations = task.shape.need, _NotForAnEarlier(task), state.reservations
    spot = placement.choose(task, now)
    if spot is None:
        free = [each for each in state.pool.machines if each.has_room(need) and test.admits(each)]
        spot = placement.choose_among(free, need)
        reservations.drop_on(spot.machines if spot else [])
    held = reservations.of(task)
    if spot is None and (held is None or not held.is_protected):
        reservations.drop_for(task)
        machines = backfill.soonest(need, test, now)
        reservations.drop_on(machines)
        if machines:
            held = reservations.add(task, machines, now)
            held.is_firm = held.is_protected = True
    return spot
