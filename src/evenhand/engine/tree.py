"""Who is next in a tree of teams (Bhattacharya et al., 2013)."""

import numpy as np

from evenhand.engine.arrays import NONE
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled, scan

IDLE, BLOCKED = -2, -1
"""A user's turn, if it has no task waiting, or has none that could be next."""


@scan
def least_used(use: Floats, users: Ints, weights: Floats, turns: Ints) -> int:
    """With no teams: the row with the least dominant use for its weight, and then the earliest."""
    best, best_key = NONE, (np.inf, 0)
    for index in range(len(use)):
        largest = 0.0
        for row in range(use.shape[1]):
            largest = max(largest, use[index, row])
        key = (np.rint(largest / weights[users[index]] * 1e9), turns[index])
        if key < best_key:
            best, best_key = index, key
    return best


@compiled
def descend(use: Floats, turns: Ints, parents: Ints, weights: Floats, rescale: bool) -> int:
    """The user reached by taking the least-served child at each level.

    Nodes are the teams, each before its children, and then the users. `use` and `turns` are filled
    in for the teams. With `rescale`, children that want more count for no more than the
    least-served that can grow, or a member heavy in one resource would starve the rest of theirs.
    """
    count = len(parents)
    levels, best = np.zeros(count), np.full(count, NONE)
    first_child, sibling = np.full(count, NONE), np.full(count, NONE)
    for node in range(count - 1, -1, -1):
        child = first_child[node]
        while child != NONE:
            part = 1.0
            if rescale and turns[child] != IDLE and best[node] != NONE and levels[child] > 0:
                part = min(levels[best[node]] / levels[child], 1.0)
            for row in range(use.shape[1]):
                use[node, row] += part * use[child, row]
            turns[node] = max(turns[node], min(turns[child], BLOCKED))
            child = sibling[child]
        if best[node] != NONE:
            turns[node] = turns[best[node]]
        for row in range(use.shape[1]):
            levels[node] = max(levels[node], use[node, row] / weights[node])
        if node:
            parent = parents[node]
            sibling[node], first_child[parent] = first_child[parent], node
            rival = best[parent]
            if turns[node] >= 0 and (
                rival == NONE
                or (np.rint(levels[node] * 1e9), turns[node])
                < (np.rint(levels[rival] * 1e9), turns[rival])
            ):
                best[parent] = node
    node = 0
    while best[node] != NONE:
        node = best[node]
    return node
