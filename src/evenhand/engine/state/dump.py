"""The state as tables of values that JSON can hold. What can be derived is left out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.reservations import Reservation
from evenhand.engine.state.shapes import Shape
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds

Tables = dict[str, list[Sequence[Any]]]


def memory(state: State) -> Tables:
    """What the engine has decided or learned. Servers store it, so its form is a stored format."""
    resources, moves, popularity = state.pool.resources, state.moves, state.popularity
    tables: Tables = {
        "resources": list(zip(resources.names, resources.scales, strict=True)),
        "reservations": [_reservation(each) for each in state.reservations.all],
        "evictions": list(state.evictions.items()),
        "evicting": [(task.id, task.deadline) for task in state.evicting.values()],
        "jumps": [(*user.key(), *jump) for user, jump in state.last_overtake.items()],
        "reclaim_retries": [(*user.key(), time) for user, time in state.reclaim_retries.items()],
        "move_retries": list(moves.retries.items()),
        "next_round": [(moves.next_round,)],
        "machine_rests": [(name, *rest) for name, rest in state.machine_rests.of.items()],
        "quota_rests": [(owner, *rest) for owner, rest in state.quota_rests.of.items()],
    }
    if popularity is not None:
        tables["size_counts"] = [(*size, count) for size, count in popularity.counts.items()]
        tables["common_sizes"] = [(*size, weight) for size, weight in popularity.common]
        tables["learning"] = [(popularity.total, popularity.relearn_at, popularity.is_told)]
    return tables


def everything(state: State, now: Seconds, tasks: list[Task] | None = None) -> Tables:
    """The whole state, or with `tasks`, in order of submission, only those of its tasks."""
    pool, users, moves, site = state.pool, state.users, state.moves, state.site
    tasks = list(state.tasks.values()) if tasks is None else tasks
    shapes: dict[Shape, int] = {}
    for task in tasks:
        shapes.setdefault(task.shape, len(shapes))
    impaired = [each for each in pool.machines if _is_impaired(each)]
    quotas = users.quotas.values()
    return {
        **memory(state),
        "machines": [(each.name, each.up, *each.outside()) for each in impaired],
        "users": [(*user.key(), list(user.usage.past), user.usage.updated) for user in users.all],
        "usage_by_model": [
            (*user.key(), model, list(user.usage_on[bit].past), user.usage_on[bit].updated)
            for user in users.all
            for model, bit in pool.class_bits.items()
            if bit in user.usage_on
        ],
        "run_times": [
            (*user.key(), *size, *times)
            for user in users.all
            for size, times in user.run_times.recent.items()
        ],
        "weights": list(users.weights.items()),
        "boosts": [tuple(boost) for boost in users.boosts],
        "quotas": [(quota.owner, quota.spent_by(now)) for quota in quotas],
        "shapes": [tuple(shape.demand) for shape in shapes],
        "tasks": [(t.id, t.user.name, t.team, shapes[t.shape], t.submitted) for t in tasks],
        "priorities": [(task.id, task.priority()) for task in tasks if task.rank != task.turn],
        "running": [_run(task) for task in state.running()],
        "moves": [(task, machine.name) for task, machine in moves.targets.items()],
        "last_moved": list(moves.last_moved.items()),
        "evacuating": [(machine.name,) for machine in moves.evacuating],
        "timers": [(state.cycle_at, moves.evacuate_at)],
        # The rest holds only for the same machines and rules.
        "plans": [_plan(each) for each in state.reservations.all],
        "windows_posted": [
            (each.name, each.windows_as_of)
            for each in pool.machines
            if each.windows_as_of > -math.inf
        ],
        "pauses": [
            (quota.owner, quota.renews_at, [lane.first().id for lane in quota.paused])
            for quota in quotas
        ],
        "newcomers": [
            (task.id,) for task in state.queue.newcomers if state.tasks.get(task.id) is task
        ],
        "openings": [(machine.name,) for machine in pool.openings.machines],
        "site": [] if site is None else [(site.calculated, site.backfill_at)],
        "fair_shares": [] if site is None else [(*u.key(), f) for u, f in site.fair_shares.items()],
    }


def _is_impaired(machine: MachineState) -> bool:
    return not machine.up or not machine.usable.equals(machine.capacity)


def _run(task: Task) -> Sequence[Any]:
    assert task.spot is not None
    return task.id, task.spot.names, task.spot.devices, task.started, task.estimate


def _reservation(reservation: Reservation) -> Sequence[Any]:
    return (
        reservation.task.id,
        [machine.name for machine in reservation.machines],
        reservation.made_at,
        reservation.is_firm,
        reservation.is_protected,
        reservation.is_reclaimed,
        reservation.is_handed_on,
        reservation.idle,
        reservation.idle_rate,
        reservation.idle_counted_at,
        reservation.move_at,
        reservation.move_interval,
    )


def _plan(reservation: Reservation) -> Sequence[Any]:
    rooms = [machine.leftover for machine in reservation.machines]
    leftovers = [(list(room.amounts), list(room.devices)) for room in rooms]
    return (
        reservation.start,
        reservation.has_changed,
        reservation.searched_at,
        reservation.cheap_until,
        leftovers,
    )
