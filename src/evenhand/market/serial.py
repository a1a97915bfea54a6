"""What really happens: a stage starts when the one before has ended and its output has moved.

Both simulations keep a calendar with an entry for each user (its next arrival) and then for each
machine (its next completion), and a heap of the users at each machine.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from evenhand.market.game import Game
from evenhand.model.arrays import Floats, Ints
from evenhand.model.compiling import compiled, inlined


class Serial(NamedTuple):
    times: Floats
    """When each user's last output has arrived."""
    starts: Floats
    ends: Floats
    """When each stage computed."""


def run_shared(game: Game, bids: Floats) -> Serial:
    """A machine is shared among those present, in proportion to their bids."""
    return Serial(*_run_shared(*_arrays(game, game.stage_work), game.by_stage(bids)))


def run_in_turn(game: Game, work: Floats, *, shortest_first: bool) -> Serial:
    """A machine runs one stage at a time, to its end: the shortest, or else the first to arrive."""
    return Serial(*_run_in_turn(*_arrays(game, work), shortest_first))


def _arrays(game: Game, work: Floats) -> tuple[Ints, Ints, Floats, Floats, Ints, float]:
    starts, machines = game.stage_starts, game.stage_machines
    return starts, machines, work, game.speeds, game.machine_starts, game.transfer


@compiled
def _new_calendar(users: int, machines: int) -> tuple[Floats, Ints]:
    """A tournament tree with the earliest entry at 1. Every user arrives at time 0."""
    leaves = 2
    while leaves < users + machines:
        leaves *= 2
    times, entries = np.full(2 * leaves, np.inf), np.arange(2 * leaves) - leaves
    for user in range(users):
        _set(times, entries, user, 0.0)
    return times, entries


@inlined
def _set(times: Floats, entries: Ints, entry: int, time: float) -> None:
    node = len(times) // 2 + entry
    if times[node] == time:
        return
    times[node] = time
    while node > 1:
        rival, rival_time = entries[node ^ 1], times[node ^ 1]
        loses = (rival_time < time) | ((rival_time == time) & (rival < entry))
        time, entry = min(time, rival_time), rival if loses else entry
        node >>= 1
        times[node], entries[node] = time, entry


@inlined
def _push(keys: Floats, users: Ints, base: int, size: int, key: float, user: int) -> None:
    while size:
        parent = base + (size - 1) // 2
        if keys[parent] < key or (keys[parent] == key and users[parent] < user):
            break
        keys[base + size], users[base + size] = keys[parent], users[parent]
        size = parent - base
    keys[base + size], users[base + size] = key, user


@inlined
def _pop(keys: Floats, users: Ints, base: int, left: int) -> None:
    """Remove the top of a heap that then has `left` entries."""
    hole, child = 0, 1
    while child < left:
        one, other = base + child, base + min(child + 1, left - 1)
        child += (keys[other] < keys[one]) | (
            (keys[other] == keys[one]) & (users[other] < users[one])
        )
        keys[base + hole], users[base + hole] = keys[base + child], users[base + child]
        hole, child = child, 2 * child + 1
    _push(keys, users, base, hole, keys[base + left], users[base + left])


@inlined
def _skip_empty(
    stage: int, last: int, work: Floats, now: float, starts: Floats, ends: Floats
) -> int:
    while stage < last and work[stage] == 0:
        starts[stage] = ends[stage] = now
        stage += 1
    return stage


@njit(cache=True, error_model="numpy", nogil=True)
def _run_shared(
    firsts: Ints,
    machines: Ints,
    work: Floats,
    speeds: Floats,
    bases: Ints,
    transfer: float,
    bids: Floats,
) -> tuple[Floats, Floats, Floats]:
    count = len(firsts) - 1
    times, entries = _new_calendar(count, len(speeds))
    done, starts, ends = np.zeros(count), np.zeros_like(work), np.zeros_like(work)
    stages, own_bid = firsts[:-1].copy(), np.zeros(count)
    keys, users = np.empty(bases[-1]), np.empty(bases[-1], np.int64)
    sizes = np.zeros(len(speeds), np.int64)
    # `given` is the work that each credit present has had; a stage ends when that reaches its key.
    given, present, updated = np.zeros_like(speeds), np.zeros_like(speeds), np.zeros_like(speeds)
    now, at_once = 0.0, -1
    while at_once >= 0 or times[1] < np.inf:
        if at_once < 0:
            now, entry = times[1], entries[1]
            if entry < count:
                _set(times, entries, entry, np.inf)
        else:
            entry, at_once = at_once, -1
        if entry < count:
            user = entry
            stage = stages[user] = _skip_empty(
                stages[user], firsts[user + 1], work, now, starts, ends
            )
            if stage == firsts[user + 1]:
                done[user] = now
                continue
            machine, own_bid[user], starts[stage] = machines[stage], bids[stage], now
            if sizes[machine]:
                given[machine] += (now - updated[machine]) * speeds[machine] / present[machine]
            else:
                given[machine] = present[machine] = 0.0
            key = given[machine] + work[stage] / bids[stage]
            _push(keys, users, bases[machine], sizes[machine], key, user)
            sizes[machine] += 1
            present[machine] += bids[stage]
        else:
            machine = entry - count
            user, given[machine] = users[bases[machine]], keys[bases[machine]]
            sizes[machine] -= 1
            _pop(keys, users, bases[machine], sizes[machine])
            present[machine] -= own_bid[user]
            if present[machine] < 1e-3 * own_bid[user]:
                # What is left would be mostly rounding, so add it up again.
                present[machine] = 0.0
                for other in users[bases[machine] : bases[machine] + sizes[machine]]:
                    present[machine] += own_bid[other]
            ends[stages[user]] = now
            if transfer:
                _set(times, entries, user, now + transfer * work[stages[user]])
            else:
                at_once = user
            stages[user] += 1
        updated[machine], due = now, np.inf
        if sizes[machine]:
            to_go = max(keys[bases[machine]] - given[machine], 0.0)
            due = now + to_go * present[machine] / speeds[machine]
        _set(times, entries, count + machine, due)
    return done, starts, ends


@compiled
def _run_in_turn(
    firsts: Ints,
    machines: Ints,
    work: Floats,
    speeds: Floats,
    bases: Ints,
    transfer: float,
    shortest_first: bool,
) -> tuple[Floats, Floats, Floats]:
    count = len(firsts) - 1
    times, entries = _new_calendar(count, len(speeds))
    done, starts, ends = np.zeros(count), np.zeros_like(work), np.zeros_like(work)
    stages = firsts[:-1].copy()
    keys, users = np.empty(bases[-1]), np.empty(bases[-1], np.int64)
    sizes, free_at = np.zeros(len(speeds), np.int64), np.zeros_like(speeds)
    # Ties go to the lower entry, so all who arrive at one instant are there before a machine picks.
    while times[1] < np.inf:
        now, entry = times[1], entries[1]
        if entry < count:
            user = entry
            _set(times, entries, user, np.inf)
            stage = stages[user] = _skip_empty(
                stages[user], firsts[user + 1], work, now, starts, ends
            )
            if stage == firsts[user + 1]:
                done[user] = now
                continue
            machine, key = machines[stage], work[stage] if shortest_first else now
            _push(keys, users, bases[machine], sizes[machine], key, user)
            sizes[machine] += 1
        else:
            machine = entry - count
            user = users[bases[machine]]
            sizes[machine] -= 1
            _pop(keys, users, bases[machine], sizes[machine])
            stage = stages[user]
            starts[stage] = now
            ends[stage] = free_at[machine] = now + work[stage] / speeds[machine]
            _set(times, entries, user, ends[stage] + transfer * work[stage])
            stages[user] += 1
        _set(
            times,
            entries,
            count + machine,
            max(now, free_at[machine]) if sizes[machine] else np.inf,
        )
    return done, starts, ends
