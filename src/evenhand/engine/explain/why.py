"""Why a task waits. The work is done on a copy of the engine, by the code that decides."""

import math
from collections import Counter
from collections.abc import Callable
from typing import get_args

from evenhand.engine.core import Engine
from evenhand.engine.explain.changes import candidate_changes
from evenhand.engine.state import dump
from evenhand.engine.state.machines import MachineState
from evenhand.engine.state.pool import Pool
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.engine.tasks import Demand, Start
from evenhand.model.errors import UnplaceableError
from evenhand.model.explanation import Blocker, Cause, Change, Explanation, Request
from evenhand.model.units import Seconds

_MOST_BLOCKERS = 6
_MOST_USERS_AHEAD = 100
_MOST_TRIALS = 6


def explain(
    engine: Engine, task_id: int, now: Seconds, name_of: Callable[[int], str]
) -> Explanation:
    """`name_of` gives the driver's name for a task."""
    original = engine.state.tasks[task_id]
    tables = dump.everything(engine.state, now, within_one_cycle(engine.state, original))
    copy = engine.copy(now, tables)
    state, task = copy.state, copy.state.tasks[task_id]
    state.catch_up(now)
    quota = state.quota_block(task, now)
    ahead = _walk_the_line(copy, task, now)
    own_ahead = sum(lane.count_before(original.turn) for lane in original.user.lanes.values())
    blockers = _blockers(state.pool, task, now, name_of)
    reservation = state.reservations.of(task)
    expected = reservation.start if reservation and reservation.start < math.inf else None
    trials = (
        _try(engine.copy(now, tables), task_id, changed, now)
        for changed in candidate_changes(state.pool, task, quota, now)[:_MOST_TRIALS]
    )
    concerned = {user.name for user in (task.user, *ahead)}
    return Explanation(
        name_of(task_id),
        task.user.name,
        _request(copy, task.shape.demand),
        now,
        now - task.submitted,
        len(ahead) + own_ahead + 1,
        [user.name for user in ahead],
        own_ahead,
        quota,
        blockers[:_MOST_BLOCKERS],
        dict(Counter(blocker.cause for blocker in blockers[_MOST_BLOCKERS:])),
        _start_at_next_slot(engine.copy(now, tables), task_id) if state.config.slot else expected,
        next(filter(None, trials), None),
        {name: factor for name, factor in state.users.boost_factors.items() if name in concerned},
    )


def within_one_cycle(state: State, kept: Task) -> list[Task]:
    """The tasks that a single cycle could reach, and `kept`. A long lane adds nothing."""
    machines, rows = state.pool.machines, range(state.pool.rows)
    free = [sum(max(machine.free.amounts[row], 0) for machine in machines) for row in rows]
    tasks = {kept, *state.running(), *(reservation.task for reservation in state.reservations.all)}
    for user in state.users.all:
        for lane in user.lanes.values():
            asked = lane.need.amounts
            # As many as could start, one that is then blocked, and one in case `kept` is taken out.
            tasks.update(lane.tasks(2 + min(free[row] // asked[row] for row in rows if asked[row])))
    return sorted(tasks, key=lambda task: task.turn)


def _walk_the_line(engine: Engine, task: Task, now: Seconds) -> list[User]:
    """The users ahead. On the way, reserve as a cycle would if anything could pass."""
    state, order, backfill = engine.state, engine.cycle.order, engine.cycle.backfill
    if state.reservations.of(task):
        return []
    holders = [each.task.user for each in state.reservations.all]
    ahead = [user for user in holders if user is not task.user]
    while len(ahead) < _MOST_USERS_AHEAD and (first := order.call_first(set(ahead), now)):
        user = first.task.user
        if state.pause_if_over_quota(first.task, now):
            continue
        if len(holders) < backfill.most_reservations and user not in holders:
            holders.append(user)
            backfill.reserve(first.task, first.is_overdue, now)
        if user is task.user:
            break
        ahead.append(user)
    return ahead


def _blockers(pool: Pool, task: Task, now: Seconds, name_of: Callable[[int], str]) -> list[Blocker]:
    """Every machine, with those that tell the user most first."""
    names, scales, asked = pool.resources.names, pool.resources.scales, task.shape.demand.amounts
    ranked = []
    for machine in pool.machines:
        reservation, capacity = machine.reservation, list(machine.capacity.amounts)
        is_own = bool(reservation and reservation.task is task)
        cause = _cause(machine, task, is_own, now)
        usable = [0] * len(asked)
        if machine.up:
            usable = machine.free.for_one_task(task.shape.need, pool.gpu)
        offered = capacity if cause == "too_small" else usable
        short = [row for row, wanted in enumerate(asked) if wanted > offered[row]]
        gap = max((1 - offered[row] / max(asked[row], 1) for row in short), default=0)
        blocker = Blocker(
            machine.name,
            cause,
            {names[row]: max(usable[row], 0) / scales[row] for row in short},
            {names[row]: capacity[row] / scales[row] for row in short},
            name_of(reservation.task.id) if reservation else None,
            reservation.start if reservation and reservation.start < math.inf else None,
        )
        ranked.append(((not is_own, get_args(Cause).index(cause), gap, machine.index), blocker))
    return [blocker for _, blocker in sorted(ranked)]


def _cause(machine: MachineState, task: Task, is_own: bool, now: Seconds) -> Cause:
    need = task.shape.need
    if not machine.is_capable(need):
        is_other_model = len(machine.capacity.devices) and not need.classes & machine.class_bit
        return "other_model" if is_other_model else "too_small"
    if not machine.up:
        return "down"
    if not machine.has_room(need):
        return "busy"
    return "fits" if is_own or machine.takes(need, now) else "reserved"


def _try(engine: Engine, task_id: int, demand: Demand, now: Seconds) -> Change | None:
    """Do what the user would: cancel the task, and submit the changed one."""
    task = engine.state.tasks[task_id]
    engine.finish(task_id, now)
    try:
        engine.submit(task_id, task.user.name, demand, now, task.team)
    except UnplaceableError:
        return None
    start = _start_of(engine, task_id, now)
    return start and Change(_request(engine, demand), list(start.machines))


def _start_at_next_slot(engine: Engine, task_id: int) -> Seconds | None:
    wakeup = engine.next_wakeup()
    return wakeup if wakeup is not None and _start_of(engine, task_id, wakeup) else None


def _start_of(engine: Engine, task_id: int, now: Seconds) -> Start | None:
    starts = (each for each in engine.decide(now) if isinstance(each, Start))
    return next((start for start in starts if start.task == task_id), None)


def _request(engine: Engine, demand: Demand) -> Request:
    amounts = engine.resources.from_units(demand.amounts)
    return Request(amounts, demand.time_limit, list(demand.gpu_models), demand.nodes)
