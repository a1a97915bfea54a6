"""Planning few migrations: to clear a drained machine, to make room, or to empty a machine.

A plan counts only room that is free now, so its moves can all be under way at once.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Migrate, Purpose, Task

# Each costs a trial packing, so only this many machines that come nearest are tried.
_MOST_CANDIDATES = 32


class Plan:
    def __init__(
        self, ledger: Ledger, most: int, busy: Iterable[int], may_move: Callable[[Task], bool]
    ) -> None:
        self.moves: list[Migrate] = []
        self._ledger = ledger
        self._machines = machines = ledger.machines
        self._most = most
        self._may_move = may_move
        self._free = machines.free[: machines.counted, : len(machines)].copy()
        self._capacity = np.maximum(machines.capacity[: machines.counted, : len(machines)], 1)
        self._in_use = machines.in_use(machines.everyone[: len(machines)])
        self._takes = machines.up[: len(machines)] & (
            machines.sites["until"][: len(machines)] == np.inf
        )
        self._receives = set(busy)
        """Machines that a move goes to are not emptied in the same breath."""

    def evacuate(self, machine: int) -> None:
        for task in self._largest_first(filter(self._may_move, self._tasks_on(machine))):
            self._move_all([task], machine, "drain")

    def make_room(self, blocked: Task) -> None:
        """On the machine where that takes fewest moves."""
        need = self._need(blocked)
        if (self._takes & (need[:, None] <= self._free).all(axis=0)).any():
            return
        capable = self._ledger.shapes.capable(blocked.shape)
        capable = capable[self._machines.up[capable]]
        gaps = ((need[:, None] - self._free[:, capable]) / self._capacity[:, capable]).max(axis=0)
        options = [
            (machine, leavers)
            for machine in capable[np.argsort(gaps, kind="stable")[:_MOST_CANDIDATES]].tolist()
            if machine not in self._receives
            for leavers in self._leavers(machine, need)
        ]
        for machine, leavers in sorted(options, key=lambda option: len(option[1])):
            if self._move_all(leavers, machine, "room"):
                return

    def empty_machines(self) -> None:
        """Those with fewest tasks first, and only if all of a machine's tasks can go."""
        machines = self._machines
        used = np.flatnonzero(self._in_use & self._takes).tolist()
        failures = 0
        for machine in sorted(used, key=lambda each: len(machines.running[each])):
            tasks = self._tasks_on(machine)
            if len(tasks) > self._most - len(self.moves) or failures > _MOST_CANDIDATES:
                return
            stays_on = machine in self._receives or machines.outside[:, machine].any()
            if not stays_on and all(map(self._may_move, tasks)):
                failures += not self._move_all(self._largest_first(tasks), machine, "empty")

    def _leavers(self, machine: int, need: np.ndarray) -> list[list[Task]]:
        """Sets whose going makes room: the smallest task that is enough alone, and a greedy set."""
        short = np.maximum(need - self._free[:, machine], 0)
        tasks = self._largest_first(filter(self._may_move, self._tasks_on(machine)))
        if enough := [task for task in tasks if (self._need(task) >= short).all()]:
            options = [[enough[-1]]]
            tasks = [task for task in tasks if task not in enough]
        else:
            options = []
        chosen = []
        for task in tasks:
            if np.minimum(self._need(task), short).any():
                chosen.append(task)
                short = np.maximum(short - self._need(task), 0)
        return options if short.any() or not chosen else [*options, chosen]

    def _move_all(self, tasks: Sequence[Task], source: int, purpose: Purpose) -> bool:
        """All of them or none. Each goes to the fullest machine that has room."""
        if len(tasks) > self._most - len(self.moves):
            return False
        free, allowed = self._free.copy(), self._takes.copy()
        allowed[source] = False
        if purpose == "empty":
            allowed &= self._in_use
        targets = []
        for task in tasks:
            left = free - self._need(task)[:, None]
            fitting = np.flatnonzero(allowed & (left >= 0).all(axis=0))
            if not len(fitting):
                return False
            slack = np.round((left[:, fitting] / self._capacity[:, fitting]).sum(axis=0), 9)
            target = int(fitting[np.lexsort((slack, ~self._in_use[fitting]))[0]])
            free[:, target] = left[:, target]
            targets.append(target)
        names = self._machines.names
        self._free, self._takes[source], self._in_use[targets] = free, False, True
        self._receives.update(targets)
        self.moves += [
            Migrate(task.id, names[source], names[target], purpose)
            for task, target in zip(tasks, targets, strict=True)
        ]
        return True

    def _tasks_on(self, machine: int) -> list[Task]:
        return list(self._machines.running[machine].values())

    def _need(self, task: Task) -> np.ndarray:
        need: np.ndarray = self._ledger.shapes.need[task.shape, : self._machines.counted]
        return need

    def _largest_first(self, tasks: Iterable[Task]) -> list[Task]:
        per_unit = self._machines.per_unit
        return sorted(
            tasks, key=lambda task: (-(self._need(task)[: len(per_unit)] * per_unit).max(), task.id)
        )
