"""The share that each user and team is due, and whether it holds more."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.state.numbers import largest
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import Shareholder, User

_NOISE: Final = 1e-9


@final
class Entitlements:
    """Each level divides its due by weight among the children that hold or want anything.

    Work that is being evicted counts as gone.
    """

    def __init__(self, state: State) -> None:
        nodes, self._per_unit = state.users.shareholders, state.pool.per_unit
        self._nothing = vec[float]([0.0] * len(self._per_unit))
        self._held = [self._nothing[:] for _ in nodes]
        active: set[Shareholder] = set()
        for user in state.users.all:
            held = self._shares(user.held, 1.0)
            if user.in_line.size or largest(held) > 0:
                active.update(_path(user))
                self._add(user, held, 1.0)
        among = [0.0] * len(nodes)
        for node in nodes:
            if node.parent is not None and node in active:
                among[node.parent.index] += node.weight
        self._due = [1.0] + [0.0] * (len(nodes) - 1)
        for node in nodes:
            if node.parent is not None and node in active:
                parent = node.parent.index
                self._due[node.index] = node.weight / among[parent] * self._due[parent]
        for task in state.evicting.values():
            self.take(task)

    def dominant_share(self, task: Task) -> float:
        return largest(self._size(task))

    def take(self, task: Task) -> None:
        self._add(task.user, self._size(task), -1.0)

    def give(self, task: Task) -> None:
        self._add(task.user, self._size(task), 1.0)

    def is_above(self, node: Shareholder) -> bool:
        return self._would_be_above(node, self._nothing)

    def is_below(self, user: User) -> bool:
        return largest(self._held[user.index]) <= self._due[user.index] - _NOISE

    def stays_within(self, task: Task) -> bool:
        return not self._would_be_above(task.user, self._size(task))

    def may_take(self, claim: Task, victim: Task) -> bool:
        """The victim's user is above its due, and so is its side where their branches part."""
        if claim.user is victim.user or not self.is_above(victim.user):
            return False
        ours, theirs = _path(claim.user), _path(victim.user)
        while ours[-1] is theirs[-1]:
            ours.pop()
            theirs.pop()
        return self.is_above(theirs[-1]) and not self._would_be_above(ours[-1], self._size(claim))

    def _would_be_above(self, node: Shareholder, extra: vec[float]) -> bool:
        held, most = self._held[node.index], self._due[node.index] + _NOISE
        return any(held[row] + extra[row] > most for row in range(len(held)))

    def _add(self, user: User, shares: vec[float], sign: float) -> None:
        for node in _path(user):
            held = self._held[node.index]
            for row in range(len(held)):
                held[row] += sign * shares[row]

    def _size(self, task: Task) -> vec[float]:
        return self._shares(task.shape.need.amounts, float(task.shape.need.nodes))

    def _shares(self, amounts: vec[i64], times: float) -> vec[float]:
        shares = self._per_unit[:]
        for row in range(len(shares)):
            shares[row] = float(amounts[row]) * shares[row] * times
        return shares


def _path(user: User) -> list[Shareholder]:
    """From the user up to the root."""
    path: list[Shareholder] = [user]
    while (parent := path[-1].parent) is not None:
        path.append(parent)
    return path
