"""A scenario as flat arrays, whose size follows the number of stages."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled
from evenhand.model.scenario import Scenario


class Stakes(NamedTuple):
    """A stake is all of one user's work on one machine, and it gets one bid.

    A user's stages never run at once, so two on one machine must not bid against each other.
    """

    starts: Ints
    """User `u` has the stakes from `starts[u]` up to `starts[u + 1]`."""
    machines: Ints
    work: Floats
    of_stage: Ints
    """-1 for a stage of no work."""


@dataclass(frozen=True)
class Game:
    machines: tuple[str, ...]
    speeds: Floats
    users: tuple[str, ...]
    budgets: Floats
    stage_starts: Ints
    stage_machines: Ints
    stage_work: Floats
    transfer: float = 0.0
    """Seconds to move the output of one unit of work."""

    @classmethod
    def of(cls, scenario: Scenario) -> Self:
        index = {name: number for number, name in enumerate(scenario.machines)}
        stages = [stage for user in scenario.users for stage in user.stages]
        return cls(
            tuple(scenario.machines),
            np.array(list(scenario.machines.values())),
            tuple(user.name for user in scenario.users),
            np.array([user.budget for user in scenario.users]),
            np.cumsum([0, *(len(user.stages) for user in scenario.users)]),
            np.array([index[stage.machine] for stage in stages], np.int64),
            np.array([stage.work for stage in stages], np.float64),
            (scenario.output_ratio or 0.0) / (scenario.bandwidth or 1.0),
        )

    @cached_property
    def stakes(self) -> Stakes:
        arrays = self.stage_starts, self.stage_machines, self.stage_work
        return Stakes(*_merge_stages(*arrays, len(self.machines)))

    @cached_property
    def solo(self) -> Floats:
        """The seconds that each stake would take with its machine to itself."""
        return self.stakes.work / self.speeds[self.stakes.machines]

    @cached_property
    def transfer_times(self) -> Floats:
        return self.by_user(self.stakes.work) * self.transfer

    @cached_property
    def times_alone(self) -> Floats:
        return self.by_user(self.solo) + self.transfer_times

    @cached_property
    def machine_starts(self) -> Ints:
        """Like `stakes.starts`, if the stakes were grouped by machine."""
        counts = np.bincount(self.stakes.machines, minlength=len(self.machines))
        return np.concatenate(([0], np.cumsum(counts)))

    def by_user(self, per_stake: Floats) -> Floats:
        return _sum_runs(self.stakes.starts, per_stake)

    def by_machine(self, per_stake: Floats) -> Floats:
        return np.bincount(self.stakes.machines, per_stake, len(self.machines)).astype(np.float64)

    def by_stage(self, per_stake: Floats) -> Floats:
        return np.append(per_stake, 0.0)[self.stakes.of_stage]


@compiled
def _merge_stages(
    stage_starts: Ints, stage_machines: Ints, stage_work: Floats, machine_count: int
) -> tuple[Ints, Ints, Floats, Ints]:
    starts = np.zeros_like(stage_starts)
    machines, of_stage = np.empty_like(stage_machines), np.empty_like(stage_machines)
    work = np.zeros_like(stage_work)
    latest = np.full(machine_count, -1)
    count = 0
    for user in range(len(starts) - 1):
        for stage in range(stage_starts[user], stage_starts[user + 1]):
            machine, of_stage[stage] = stage_machines[stage], -1
            if stage_work[stage] > 0:
                if latest[machine] < starts[user]:
                    latest[machine], machines[count] = count, machine
                    count += 1
                of_stage[stage] = latest[machine]
                work[latest[machine]] += stage_work[stage]
        starts[user + 1] = count
    return starts, machines[:count], work[:count], of_stage


@compiled
def _sum_runs(starts: Ints, values: Floats) -> Floats:
    sums = np.zeros(len(starts) - 1)
    for run in range(len(sums)):
        sums[run] = values[starts[run] : starts[run + 1]].sum()
    return sums
