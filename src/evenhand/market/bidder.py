"""What one user knows and does. It sees its own work, bids and shares, and nobody else's.

Each array has an entry for each machine on which the user has work.
"""

import numpy as np
from numba import njit

from evenhand.model.arrays import Floats
from evenhand.model.compiling import compiled

TOKEN = 1e-12
"""The part of its budget that a user bids for a machine that nobody else wants."""


@compiled
def opening_bids(work: Floats, budget: float) -> Floats:
    return work / work.sum() * budget  # type: ignore[no-any-return]


@compiled
def infer_rivals(bids: Floats, shares: Floats) -> Floats:
    """The others' total bid on each machine."""
    return bids * (1 / shares - 1)


@njit(cache=True, error_model="numpy", fastmath={"reassoc"})
def best_response(solo: Floats, rivals: Floats, budget: float) -> Floats:
    """The bids that finish soonest if the rivals stay put. `solo` is the time with no rival."""
    bids = np.sqrt(solo * rivals)
    total, uncontested = 0.0, 0
    for bid in bids:
        total += bid
        uncontested += bid == 0
    price = budget * (1 - TOKEN * uncontested) / total
    for index in range(len(bids)):
        bids[index] = bids[index] * price if bids[index] else budget * TOKEN
    return bids
