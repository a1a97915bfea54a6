"""The engine's record of a task."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from evenhand.engine.state.run_times import outlasting
from evenhand.engine.tasks import Devices
from evenhand.model.limits import MOST_PRIORITY
from evenhand.model.units import Seconds

if TYPE_CHECKING:
    from evenhand.engine.state.machines import MachineState
    from evenhand.engine.state.shapes import Shape
    from evenhand.engine.state.users import User

NO_DEVICES: Final[Devices] = ()
_TURNS_PER_PRIORITY: Final = 1 << 48
_MOST_OWN_GAIN: Final[i64] = MOST_PRIORITY * _TURNS_PER_PRIORITY


@final
class Spot:
    """Where a task runs: its machines, and its GPUs on each if it has any."""

    def __init__(self, machines: list[MachineState], devices: tuple[Devices, ...] = ()) -> None:
        self.machines = machines
        self.devices = devices
        self.names = tuple([machine.name for machine in machines])

    def devices_on(self, machine: MachineState) -> Devices:
        return self.devices[self.machines.index(machine)] if len(self.devices) else NO_DEVICES


@final
class Task:
    """A waiting or running task.

    `team` is the one that it named, and `turn` its sequence number in the order of submission.
    """

    def __init__(
        self, id: int, user: User, team: str | None, shape: Shape, turn: i64, submitted: Seconds
    ) -> None:
        self.id = id
        self.user = user
        self.team = team
        self.shape = shape
        self.turn = turn
        # Its place among its user's own tasks, which their priorities move.
        self.rank = turn
        self.submitted = submitted
        self.spot: Spot | None = None
        # Its index in `machine.running`, unless it is a gang.
        self.place: i64 = 0
        self.started = 0.0
        self.start_turn: i64 = 0
        # How long it was expected to run when it started.
        self.estimate = 0.0
        # When its time limit ends. The engine never knows when it really will.
        self.deadline = math.inf

    def priority(self) -> i64:
        return (self.turn - self.rank) // _TURNS_PER_PRIORITY

    def is_first(self) -> bool:
        """Whether an admin has put it before everyone's tasks."""
        return self.turn - self.rank > _MOST_OWN_GAIN

    def set_priority(self, priority: i64) -> None:
        """Set `rank`. The task must not be in a lane, since those are sorted by it."""
        self.rank = self.turn - priority * _TURNS_PER_PRIORITY

    def run_time_estimate(self) -> Seconds:
        return min(self.user.run_times.estimate(self.shape.run_size), self.shape.need.time_limit)

    def expected_end(self, now: Seconds) -> Seconds:
        end = outlasting(self.started, self.estimate, now)
        return self.deadline if now < self.deadline < end else end

    def machines(self) -> list[MachineState]:
        return [] if self.spot is None else self.spot.machines

    def devices_on(self, machine: MachineState) -> Devices:
        return NO_DEVICES if self.spot is None else self.spot.devices_on(machine)
