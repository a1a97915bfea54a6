"""The scans over machines and lanes. The rules that call them are in plain Python.

`need` has a row for each shape and `free` a column for each machine. Both list the resources, and
then any further count that limits where a task fits, such as slots.
"""

import math

import numpy as np

from evenhand.engine.arrays import BLOCK, NONE, Records
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled, inlined, scan


@inlined
def rounded(score: float) -> float:
    """In billionths, so that scores which differ only by floating-point noise tie."""
    return np.rint(score * 1e9)  # type: ignore[no-any-return]


@inlined
def _fits(need: Ints, shape: int, free: Ints, machine: int) -> bool:
    fits = True
    for row in range(free.shape[0]):
        fits &= need[shape, row] <= free[row, machine]
    return fits


@inlined
def takes(
    need: Ints,
    terms: Records,
    shape: int,
    free: Ints,
    spare: Ints,
    sites: Records,
    now: float,
    machine: int,
) -> bool:
    """The one test of whether a task may start on a machine now."""
    if not _fits(need, shape, free, machine) or not terms[shape].models & sites[machine].model:
        return False
    return now + terms[shape].time_limit <= sites[machine].until or _fits(
        need, shape, spare, machine
    )


@scan
def find_machines(
    need: Ints,
    terms: Records,
    shape: int,
    free: Ints,
    spare: Ints,
    sites: Records,
    now: float,
    among: Ints,
    count: int,
    found: Ints,
) -> int:
    """Put those of `among[:count]` that take the shape in `found`, and count them."""
    fitting = 0
    for index in range(count):
        if takes(need, terms, shape, free, spare, sites, now, among[index]):
            found[fitting] = among[index]
            fitting += 1
    return fitting


@compiled
def nearest_machines(
    need: Ints,
    terms: Records,
    shape: int,
    free: Ints,
    capacity: Ints,
    outside: Ints,
    sites: Records,
    up: Records,
    most: int,
) -> Ints:
    """Up to `most` unreserved machines that could hold the shape, with the least to free first."""
    nearest, gaps = np.full(most + 1, NONE), np.full(most + 1, np.inf)
    for machine in range(len(up)):
        if not (up[machine] and terms[shape].models & sites[machine].model):
            continue
        if sites[machine].until < np.inf:
            continue
        gap = 0.0
        for row in range(free.shape[0]):
            usable = capacity[row, machine] - outside[row, machine]
            if need[shape, row] > usable:
                gap = np.inf
            elif need[shape, row] > free[row, machine]:
                in_use = usable - free[row, machine]
                gap = max(gap, (need[shape, row] - free[row, machine]) / in_use)
        place = most
        while place and gap < gaps[place - 1]:
            nearest[place], gaps[place] = nearest[place - 1], gaps[place - 1]
            place -= 1
        nearest[place], gaps[place] = machine, gap
    count = 0
    while count < most and nearest[count] != NONE:
        count += 1
    return nearest[:count]


@scan
def open_shapes(
    shapes: Records,
    waiting: Ints,
    still_open: int,
    listed: int,
    need: Ints,
    terms: Records,
    free: Ints,
    spare: Ints,
    sites: Records,
    now: float,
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
        fits = record.first_lane != NONE
        if fits and must_fit and not record.anywhere:
            fits = False
            for position in range(freed_count):
                if takes(need, terms, shape, free, spare, sites, now, freed[position]):
                    fits = True
                    break
        if fits and must_fit and (record.anywhere or terms[shape].nodes > 1):
            # Machines only fill up during a pass, so carry on from the last one that fitted.
            machine, missing = record.last_fit, terms[shape].nodes
            for _ in range(machines):
                missing -= takes(need, terms, shape, free, spare, sites, now, machine)
                if not missing:
                    record.last_fit = machine
                    break
                machine = machine + 1 if machine + 1 < machines else 0
            fits = not missing
        record.blocked = not fits and record.first_lane != NONE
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


@scan
def first_lanes(
    shapes: Records,
    waiting: Ints,
    count: int,
    lanes: Records,
    seats: Ints,
    heads: Ints,
    head_users: Ints,
    head_turns: Ints,
) -> int:
    """Put each user's earliest lane among the shapes `waiting[:count]` in `heads`, and count them.

    `seats` has an entry for each user: `NONE` to leave the user out, and otherwise scratch space.
    """
    users = 0
    for index in range(count):
        lane = shapes[waiting[index]].first_lane
        while lane != NONE:
            user, turn = lanes[lane].user, lanes[lane].turn
            seat = seats[user]
            if seat == NONE:
                pass
            elif seat >= users or head_users[seat] != user:
                seats[user], heads[users], head_users[users], head_turns[users] = (
                    users,
                    lane,
                    user,
                    turn,
                )
                users += 1
            elif turn < head_turns[seat]:
                heads[seat], head_turns[seat] = lane, turn
            lane = lanes[lane].next
    return users


@scan
def idle_fraction(need: Ints, shape: int, free: Ints, rows: int, machine: int) -> float:
    """How much of the shape the machine has free, by its scarcest resource."""
    least = 1.0
    for row in range(rows):
        if need[shape, row]:
            least = min(least, free[row, machine] / need[shape, row])
    return max(least, 0.0)


@scan
def shortest_first(waiting: Ints, count: int, terms: Records) -> int:
    """Move those of `waiting[:count]` with the least time limit to the front, and count them."""
    least, ties = np.inf, 0
    for index in range(count):
        limit = terms[waiting[index]].time_limit
        if limit < least:
            least, ties = limit, 0
        if limit == least:
            waiting[ties], waiting[index] = waiting[index], waiting[ties]
            ties += 1
    return ties


@inlined
def _largest(amounts: Ints, row: int, per_unit: Floats) -> float:
    largest = 0.0
    for column in range(len(per_unit)):
        largest = max(largest, amounts[row, column] * per_unit[column])
    return largest


@scan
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


@inlined
def free_share(free: Ints, machine: int, per_unit: Floats) -> float:
    total = 0.0
    for row in range(len(per_unit)):
        total += max(free[row, machine], 0) * per_unit[row]
    return total


@inlined
def _take_logs(free: Ints, machine: int, per_unit: Floats, logs: Floats) -> None:
    total = free_share(free, machine, per_unit)
    for row in range(len(per_unit)):
        share = free[row, machine] * per_unit[row]
        logs[row, machine] = math.log(share / total) if share > 0 else 0.0


@scan
def take_logs(free: Ints, machines: int, per_unit: Floats, logs: Floats) -> None:
    for machine in range(machines):
        _take_logs(free, machine, per_unit, logs)


@scan
def book(
    need: Ints,
    shape: int,
    sign: int,
    free: Ints,
    sites: Records,
    blocks: Ints,
    machine: int,
    held: Ints,
    user: int,
    per_unit: Floats,
    logs: Floats,
) -> None:
    """Move a shape's amounts from a machine to a user, or back if `sign` is -1."""
    sites[machine].version += 1
    blocks[machine // BLOCK] += 1
    for row in range(held.shape[1]):
        free[row, machine] -= sign * need[shape, row]
        held[user, row] += sign * need[shape, row]
    _take_logs(free, machine, per_unit, logs)
