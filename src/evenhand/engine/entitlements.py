"""The share that each user and team is due, and whether it holds more."""

import numpy as np

from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Task
from evenhand.model.arrays import Floats

_NOISE = 1e-9


class Entitlements:
    """Each level divides its due by weight among the children that hold or want anything.

    Nodes are the teams and then the users. Work that is being evicted counts as gone.
    """

    def __init__(self, ledger: Ledger) -> None:
        users, machines = ledger.users, ledger.machines
        self._ledger = ledger
        self._teams = teams = len(users.teams.names)
        count, resources = len(users.names), len(machines.per_unit)
        parents = np.concatenate((users.teams.parents[:teams], users.team_of[:count]))
        weights = np.concatenate((users.teams.weights[:teams], users.weights[:count]))
        self.held: Floats = np.zeros((teams + count, resources))
        self.held[teams:] = users.held[:count, :resources] * machines.per_unit
        active = self.held.sum(axis=1) > 0
        active[teams + np.fromiter(ledger.queue.waiting_users, np.int64)] = True
        np.add.at(self.held, parents[teams:], self.held[teams:])
        active[parents[teams:][active[teams:]]] = True
        for team in range(teams - 1, 0, -1):
            self.held[parents[team]] += self.held[team]
            active[parents[team]] |= active[team]
        among = np.bincount(parents[1:], (weights * active)[1:], teams)
        self._due = weights * active / np.maximum(among, _NOISE)[parents]
        self._due[0] = 1
        for team in range(1, teams):
            self._due[team] *= self._due[parents[team]]
        self._due[teams:] *= self._due[parents[teams:]]
        for task in sorted(ledger.evicting):
            self.take(ledger.tasks[task])

    def size(self, task: Task) -> Floats:
        per_unit, shapes = self._ledger.machines.per_unit, self._ledger.shapes
        return (
            shapes.need[task.shape, : len(per_unit)] * per_unit * shapes.demands[task.shape].nodes
        )

    def take(self, task: Task, sign: int = 1) -> None:
        self.held[self._path(task.user)] -= sign * self.size(task)

    def excess(self) -> Floats:
        """How far each user's dominant share is above its due, beyond rounding."""
        return (self.held.max(axis=1) - self._due)[self._teams :] - _NOISE  # type: ignore[no-any-return]

    def stays_within(self, task: Task) -> bool:
        return not self._above(self._teams + task.user, self.size(task))

    def may_take(self, claim: Task, victim: Task) -> bool:
        """The victim's user is above its due, and so is its side where their branches part."""
        ours, theirs = self._path(claim.user), self._path(victim.user)
        if ours == theirs:
            return False
        our_side, their_side = next((a, b) for a, b in zip(ours, theirs, strict=False) if a != b)
        return (
            self._above(theirs[-1], 0)
            and self._above(their_side, 0)
            and not self._above(our_side, self.size(claim))
        )

    def _above(self, node: int, extra: Floats | int) -> bool:
        return bool((self.held[node] + extra).max() > self._due[node] + _NOISE)

    def _path(self, user: int) -> list[int]:
        users = self._ledger.users
        return [*users.teams.path(users.team_of.item(user)), self._teams + user]
