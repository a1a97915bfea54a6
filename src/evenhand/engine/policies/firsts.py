"""Tasks that an admin has put before everyone's. They override reservations, but not quotas."""

from __future__ import annotations

from typing import Final, final

from evenhand.engine.policies.placement import Placement
from evenhand.engine.policies.reserver import MachineTest, Reserver
from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Spot, Task
from evenhand.model.units import Seconds

MOST_BLOCKED: Final = 4


@final
class _NotKeptForEarlierFirst(MachineTest):
    def __init__(self, task: Task) -> None:
        self._task = task

    def admits(self, machine: MachineState) -> bool:
        reservation = machine.reservation
        return (
            reservation is None
            or not reservation.task.is_first()
            or reservation.task.turn >= self._task.turn
        )


def start_or_reserve(
    state: State, placement: Placement, reserver: Reserver, task: Task, now: Seconds
) -> Spot | None:
    """The spot where the task can start now. If there is none, reserve the soonest machines."""
    need, test, reservations = task.shape.need, _NotKeptForEarlierFirst(task), state.reservations
    spot = placement.choose(task, now)
    if spot is None:
        free = [each for each in state.pool.machines if each.has_room(need) and test.admits(each)]
        spot = placement.choose_among(free, need)
        reservations.drop_on(spot.machines if spot else [])
    reservation = reservations.of(task)
    if spot is None and (reservation is None or not reservation.is_protected):
        reservations.drop_for(task)
        machines = reserver.soonest(need, test, now)
        reservations.drop_on(machines)
        if machines:
            reservation = reservations.add(task, machines, now)
            reservation.is_firm = reservation.is_protected = True
    return spot
