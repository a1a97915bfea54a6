"""The scans over machines and lanes. The rules that call them are in plain Python.

`need` has a row for each shape and `free` a column for each machine. Both list the resources, and
then any further count that limits where a task fits, such as slots.
"""

import math

import numpy as np
from numba import njit

from evenhand.engine.arrays import NONE, Records
from evenhand.model.arrays import Floats, Ints


@njit(cache=True, inline="always")
def rounded(score: float) -> float:
    """In billionths, so that scores which differ only by floating-point noise tie."""
    return np.rint(score * 1e9)  # type: ignore[no-any-return]


@njit(cache=True, inline="always")
def _fits(need: Ints, shape: int, free: Ints, machine: int) -> bool:
    fits = True
    for row in range(free.shape[0]):
        fits &= need[shape, row] <= free[row, machine]
    return fits


@njit(cache=True)
def find_machines(
    need: Ints, shape: int, free: Ints, among: Ints, count: int, most: int, found: Ints
) -> int:
    """Put up to `most` machines of `among[:count]` that fit in `found`, and count them."""
    fitting = 0
    for index in range(count):
        machine = among[index]
        found[fitting] = machine
        fitting += _fits(need, shape, free, machine)
        if fitting == most:
            break
    return fitting


@njit(cache=True)
def open_shapes(
    shapes: Records,
    waiting: Ints,
    still_open: int,
    listed: int,
    need: Ints,
    free: Ints,
    machines: int,
    freed: Ints,
    freed_count: int,
    must_fit: bool,
) -> tuple[int, int]:
    """Narrow `waiting[:still_open]` to the shapes that fit, and drop those with no tasks left.

    Returns the new `still_open` and `listed`.
    """
    index = 0
    while index < still_open:
        shape = waiting[index]
        record = shapes[shape]
        fits = False
        if record.first_lane == NONE or not must_fit:
            fits = record.first_lane != NONE
        elif record.anywhere:
            # Machines only fill up during a pass, so carry on from the last one that fitted.
            machine = record.last_fit
            for _ in range(machines):
                if _fits(need, shape, free, machine):
                    fits, record.last_fit = True, machine
                    break
                machine = machine + 1 if machine + 1 < machines else 0
        else:
            for position in range(freed_count):
                if _fits(need, shape, free, freed[position]):
                    fits = True
                    break
        if fits:
            index += 1
            continue
        still_open -= 1
        waiting[index], waiting[still_open] = waiting[still_open], shape
        record.anywhere = False
        if record.first_lane == NONE:
            listed -= 1
            waiting[still_open], record.listed = waiting[listed], False
    return still_open, listed


@njit(cache=True)
def first_lanes(
    shapes: Records, waiting: Ints, count: int, lanes: Records, seats: Ints, heads: Ints
) -> int:
    """Put each user's earliest lane among the shapes `waiting[:count]` in `heads`, and count them.

    `seats` is scratch space with an entry for each user.
    """
    users = 0
    for index in range(count):
        lane = shapes[waiting[index]].first_lane
        while lane != NONE:
            user = lanes[lane].user
            seat = seats[user]
            if seat >= users or lanes[heads[seat]].user != user:
                seats[user], heads[users] = users, lane
                users += 1
            elif lanes[lane].turn < lanes[heads[seat]].turn:
                heads[seat] = lane
            lane = lanes[lane].next
    return users


@njit(cache=True, inline="always")
def _largest(amounts: Ints, row: int, per_unit: Floats) -> float:
    largest = 0.0
    for column in range(len(per_unit)):
        largest = max(largest, amounts[row, column] * per_unit[column])
    return largest


@njit(cache=True)
def least_served(
    heads: Ints,
    count: int,
    lanes: Records,
    held: Ints,
    weights: Floats,
    per_unit: Floats,
    need: Ints,
    hardest_first: bool,
) -> int:
    """The lane whose user holds least for its weight; then the largest DRW; then the earliest."""
    best, best_key = NONE, (math.inf, 0.0, 0)
    for index in range(count):
        lane = lanes[heads[index]]
        weight = weights[lane.user]
        share = rounded(_largest(held, lane.user, per_unit) / weight)
        if share > best_key[0]:
            continue
        drw = rounded(weight * _largest(need, lane.shape, per_unit)) if hardest_first else 0.0
        if (share, -drw, lane.turn) < best_key:
            best, best_key = heads[index], (share, -drw, lane.turn)
    return best


@njit(cache=True, inline="always")
def _free_share(free: Ints, machine: int, per_unit: Floats) -> float:
    total = 0.0
    for row in range(len(per_unit)):
        total += max(free[row, machine], 0) * per_unit[row]
    return total


@njit(cache=True, inline="always")
def _take_logs(free: Ints, machine: int, per_unit: Floats, logs: Floats) -> None:
    total = _free_share(free, machine, per_unit)
    for row in range(len(per_unit)):
        share = free[row, machine] * per_unit[row]
        logs[row, machine] = math.log(share / total) if share > 0 else 0.0


@njit(cache=True)
def take_logs(free: Ints, machines: int, per_unit: Floats, logs: Floats) -> None:
    for machine in range(machines):
        _take_logs(free, machine, per_unit, logs)


@njit(cache=True)
def book(
    need: Ints,
    shape: int,
    sign: int,
    free: Ints,
    machine: int,
    held: Ints,
    user: int,
    per_unit: Floats,
    logs: Floats,
) -> None:
    """Move a shape's amounts from a machine to a user, or back if `sign` is -1."""
    for row in range(free.shape[0]):
        free[row, machine] -= sign * need[shape, row]
        held[user, row] += sign * need[shape, row]
    _take_logs(free, machine, per_unit, logs)


@njit(cache=True)
def score_entropy(
    need: Ints, shape: int, per_unit: Floats, logs: Floats, found: Ints, count: int, scores: Floats
) -> None:
    """ln DRE, as a dot product with the cached logs of each machine's free shares."""
    total = 0.0
    for row in range(len(per_unit)):
        total += need[shape, row] * per_unit[row]
    for index in range(count):
        scores[index] = 0.0
    for row in range(len(per_unit)):
        part = need[shape, row] * per_unit[row] / total
        if part > 0:
            log_part = math.log(part)
            for index in range(count):
                scores[index] += part * (logs[row, found[index]] - log_part)


@njit(cache=True)
def score_best_fit(
    need: Ints,
    shape: int,
    per_unit: Floats,
    free: Ints,
    pivot: int,
    found: Ints,
    count: int,
    scores: Floats,
) -> None:
    """Minus the distance between the task's proportions and those of each machine's free space."""
    if pivot == NONE or need[shape, pivot] == 0:
        largest = -1.0
        for row in range(len(per_unit)):
            share = rounded(need[shape, row] * per_unit[row])
            if need[shape, row] and share > largest:
                pivot, largest = row, share
    asked = need[shape, pivot] * per_unit[pivot]
    for index in range(count):
        machine = found[index]
        offered = free[pivot, machine] * per_unit[pivot]
        distance = 0.0
        for row in range(len(per_unit)):
            distance += abs(need[shape, row] / asked - free[row, machine] / offered) * per_unit[row]
        scores[index] = -distance


@njit(cache=True)
def best_machine(found: Ints, count: int, scores: Floats, free: Ints, per_unit: Floats) -> int:
    """The index in `found` of the highest score; then the least free; then the first listed."""
    best, best_key = 0, (math.inf, math.inf, 0)
    for index in range(count):
        cost = -rounded(scores[index])
        if cost > best_key[0]:
            continue
        key = (cost, rounded(_free_share(free, found[index], per_unit)), found[index])
        if key < best_key:
            best, best_key = index, key
    return best
