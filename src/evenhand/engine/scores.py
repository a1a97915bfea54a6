"""The scans that rank machines."""

import math

from evenhand.engine.arrays import BLOCK, NONE, Records
from evenhand.engine.kernels import free_share, rounded, takes
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import inlined, scan

FIRST_FIT, BEST_FIT, ENTROPY, EQUAL = range(4)

_Rank = tuple[bool, float, float, int]
"""Whether it is empty, minus its score, what is left free, and the machine."""


@scan
def _prepare(rule: int, need: Ints, shape: int, per_unit: Floats, cpu: int, parts: Floats) -> int:
    """Fill `parts` with what is the same for every machine. Returns best fit's pivot resource."""
    total, pivot, largest = 0.0, cpu, -1.0
    for row in range(len(per_unit)):
        total += need[shape, row] * per_unit[row]
    for row in range(len(per_unit)):
        part = parts[0, row] = need[shape, row] * per_unit[row] / total
        parts[1, row] = math.log(part) if rule == ENTROPY and part > 0 else 0.0
        share = rounded(need[shape, row] * per_unit[row])
        if (cpu == NONE or need[shape, cpu] == 0) and need[shape, row] and share > largest:
            pivot, largest = row, share
    return pivot


@inlined
def _score(
    rule: int,
    need: Ints,
    shape: int,
    per_unit: Floats,
    pivot: int,
    parts: Floats,
    free: Ints,
    logs: Floats,
    machine: int,
) -> float:
    score = 0.0
    if rule == ENTROPY:
        # ln DRE, as a dot product with the cached logs of the machine's free shares.
        for row in range(len(per_unit)):
            score += parts[0, row] * (logs[row, machine] - parts[1, row])
    elif rule == BEST_FIT:
        # Minus the distance between the task's proportions and those of the free space.
        asked, offered = (
            need[shape, pivot] * per_unit[pivot],
            free[pivot, machine] * per_unit[pivot],
        )
        for row in range(len(per_unit)):
            score -= abs(need[shape, row] / asked - free[row, machine] / offered) * per_unit[row]
    return score


@scan
def score_machines(
    rule: int,
    need: Ints,
    shape: int,
    per_unit: Floats,
    cpu: int,
    parts: Floats,
    free: Ints,
    logs: Floats,
    found: Ints,
    count: int,
    scores: Floats,
) -> None:
    pivot = _prepare(rule, need, shape, per_unit, cpu, parts)
    for n in range(count):
        scores[n] = _score(rule, need, shape, per_unit, pivot, parts, free, logs, found[n])


@scan
def best_scored(found: Ints, count: int, scores: Floats, free: Ints, per_unit: Floats) -> int:
    """The index in `found` of the highest score; then the least free; then the first listed."""
    best, best_key = 0, (math.inf, math.inf, 0)
    for index in range(count):
        cost = -rounded(scores[index])
        if cost > best_key[0]:
            continue
        key = (cost, rounded(free_share(free, found[index], per_unit)), found[index])
        if key < best_key:
            best, best_key = index, key
    return best


@scan
def _least(one: _Rank, other: _Rank) -> _Rank:
    return other if other < one else one


@scan
def best_machine(
    rule: int,
    packs: bool,
    need: Ints,
    terms: Records,
    shape: int,
    per_unit: Floats,
    cpu: int,
    parts: Floats,
    free: Ints,
    spare: Ints,
    capacity: Ints,
    sites: Records,
    logs: Floats,
    now: float,
    among: Ints,
    count: int,
    everywhere: bool,
    blocks: Ints,
    winners: Records,
) -> int:
    """Filter, score and rank in one go, for one machine. With `packs`, an empty one comes last.

    A search of every machine remembers the winner of each block for the shape, and looks again only
    at the blocks that have changed.
    """
    pivot = _prepare(rule, need, shape, per_unit, cpu, parts)
    best = nothing = (True, math.inf, math.inf, NONE)
    for first in range(0, count, BLOCK):
        known = winners[shape % len(winners), first // BLOCK]
        if everywhere and known.of_shape == shape and known.version == blocks[first // BLOCK]:
            best = _least(best, (known.is_empty, known.cost, known.left, known.machine))
            continue
        winner, depends_on_time = nothing, False
        for index in range(first, min(first + BLOCK, count)):
            machine = among[index]
            depends_on_time |= sites[machine].until < math.inf
            if not takes(need, terms, shape, free, spare, sites, now, machine):
                continue
            is_empty = packs
            for row in range(len(per_unit) if packs else 0):
                is_empty &= free[row, machine] == capacity[row, machine]
            cost = -rounded(_score(rule, need, shape, per_unit, pivot, parts, free, logs, machine))
            if cost <= winner[1] or winner[0]:
                left = 0.0 if rule == FIRST_FIT else rounded(free_share(free, machine, per_unit))
                winner = _least(winner, (is_empty, cost, left, machine))
        if everywhere and not depends_on_time:
            known.of_shape, known.version = shape, blocks[first // BLOCK]
            known.is_empty, known.cost, known.left, known.machine = winner
        best = _least(best, winner)
    return best[3]
