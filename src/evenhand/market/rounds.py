"""Algorithm 1: rounds in which every user sees its shares and responds, all at once."""

from dataclasses import dataclass

import numpy as np

from evenhand.market.bidder import best_response, infer_rivals, opening_bids
from evenhand.market.game import Game
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled

FOLLOWED_USERS = 20


@dataclass(frozen=True)
class Bidding:
    bids: Floats
    """One for each stake."""
    converged: bool
    changes: list[float]
    """For each round of responses, the most seconds by which it changed any user's time."""
    followed: Floats
    """The planned times of the first users: a row for the opening bids, and one for each round."""

    @property
    def rounds(self) -> int:
        return len(self.changes)


def bid_until_settled(game: Game, tolerance: float, most_rounds: int) -> Bidding:
    """Settled means that no time changed, and no user could gain, by more than that fraction."""
    starts, machines = game.stakes.starts, game.stakes.machines
    bids = _open(starts, game.stakes.work, game.budgets)
    prices = game.by_machine(bids)
    times = planned_times(game, bids, prices)
    changes: list[float] = []
    followed = [times[:FOLLOWED_USERS].copy()]
    converged = False
    while not converged and len(changes) < most_rounds:
        prices = _respond(starts, machines, game.solo, game.budgets, prices, bids)
        before, times = times, planned_times(game, bids, prices)
        moved = np.abs(times - before)
        changes.append(float(moved.max()))
        followed.append(times[:FOLLOWED_USERS].copy())
        still = bool((moved <= tolerance * times).all())
        # Times can stand still while bids swap places, so the certificate must agree.
        converged = still and bool((gains(game, bids) <= tolerance * times).all())
    return Bidding(bids, converged, changes, np.array(followed))


def planned_times(game: Game, bids: Floats, prices: Floats) -> Floats:
    """The paper's formula: every user is on each of its machines throughout."""
    stakes = game.stakes
    return _planned(stakes.starts, stakes.machines, game.solo, bids, prices) + game.transfer_times


def gains(game: Game, bids: Floats) -> Floats:
    """The certificate: the most seconds that each user could save by changing only its own bids.

    Time lost to rivals is the sum of `load / bid`. By Cauchy and Schwarz, no bids within the budget
    bring that below the square of the sum of the loads' roots, over the budget.
    """
    loads = game.solo * (game.by_machine(bids)[game.stakes.machines] - bids)
    least = game.by_user(np.sqrt(loads)) ** 2 / game.budgets
    return np.maximum(game.by_user(loads / bids) - least, 0)


@compiled
def _open(starts: Ints, work: Floats, budgets: Floats) -> Floats:
    bids = np.empty_like(work)
    for user in range(len(budgets)):
        start, end = starts[user], starts[user + 1]
        bids[start:end] = opening_bids(work[start:end], budgets[user])
    return bids


@compiled
def _respond(
    starts: Ints,
    machines: Ints,
    solo: Floats,
    budgets: Floats,
    prices: Floats,
    bids: Floats,
) -> Floats:
    """Replace the bids with the responses to them, and return the new prices."""
    new_prices = np.zeros_like(prices)
    for user in range(len(budgets)):
        start, end = starts[user], starts[user + 1]
        own, where = bids[start:end], machines[start:end]
        shares = own / prices[where]
        response = best_response(solo[start:end], infer_rivals(own, shares), budgets[user])
        for index in range(len(own)):
            own[index] = response[index]
            new_prices[where[index]] += own[index]
    return new_prices


@compiled
def _planned(starts: Ints, machines: Ints, solo: Floats, bids: Floats, prices: Floats) -> Floats:
    times = np.zeros(len(starts) - 1)
    for user in range(len(times)):
        total = 0.0
        for stake in range(starts[user], starts[user + 1]):
            total += solo[stake] * (prices[machines[stake]] / bids[stake])
        times[user] = total
    return times
