"""The best of many machines for one size of task, found by looking only at what has changed."""

from __future__ import annotations

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.policies.scores import Scorer
from evenhand.engine.state.machines import Block, MachineState
from evenhand.engine.state.pool import Pool

_NONE: Final = -1
# More than any cost, and small enough that the sum is exact.
_COST_OF_EMPTY: Final = 2.0**50


@final
class Contest:
    """Keeps the best of the machines that are entered. With `packs`, an empty one comes last."""

    def __init__(self, scorer: Scorer, packs: bool) -> None:
        self.winner: i64 = _NONE
        self.cost = math.inf
        self.spare = math.inf
        self._scorer = scorer
        self._packs = packs

    def clear(self) -> None:
        self.winner, self.cost, self.spare = _NONE, math.inf, math.inf

    def enter(self, machine: MachineState) -> None:
        cost = self._scorer.cost(machine)
        if self._packs and machine.is_empty():
            cost += _COST_OF_EMPTY
        if cost <= self.cost:
            self.enter_scored(machine.index, cost, self._scorer.spare(machine))

    def enter_scored(self, index: i64, cost: float, spare: float) -> None:
        if cost < self.cost or (
            cost == self.cost
            and (spare < self.spare or (spare == self.spare and index < self.winner))
        ):
            self.winner, self.cost, self.spare = index, cost, spare


@final
class Ranking:
    """Remembers the winner of each block.

    Reserved machines are left out, since whether they take a task depends on the time.
    """

    def __init__(self, scorer: Scorer, packs: bool, pool: Pool, blank: vec[float]) -> None:
        """`blank` has a zero for each block."""
        self.as_of: i64 = -1
        self._need = scorer.need
        self._pool = pool
        self._contest = Contest(scorer, packs)
        self._winners, self._costs, self._spares = blank[:], blank[:], blank[:]

    def contest(self) -> Contest:
        """One in which every unreserved machine that has room is entered."""
        root = self._pool.root
        if root.version > self.as_of:
            self._update(root)
            self.as_of = self._pool.version
        self._contest.clear()
        self._enter_winner(root)
        return self._contest

    def _update(self, block: Block) -> None:
        contest, as_of = self._contest, self.as_of
        for child in block.children:
            if child.version > as_of:
                self._update(child)
        contest.clear()
        for child in block.children:
            self._enter_winner(child)
        if len(block.machines):
            winner = i64(self._winners[block.index])
            if as_of >= 0 and (winner == _NONE or self._pool.machines[winner].version <= as_of):
                self._enter_winner(block)
            else:
                as_of = -1
        for machine in block.machines:
            is_open = machine.version > as_of and machine.reservation is None
            if is_open and machine.has_room(self._need):
                contest.enter(machine)
        self._winners[block.index] = float(contest.winner)
        self._costs[block.index], self._spares[block.index] = contest.cost, contest.spare

    def _enter_winner(self, block: Block) -> None:
        index = block.index
        if self._costs[index] <= self._contest.cost:
            winner = i64(self._winners[index])
            self._contest.enter_scored(winner, self._costs[index], self._spares[index])
