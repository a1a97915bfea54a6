"""Why a task waits. The work is done on a copy of the engine, by the code that decides."""

import math
from collections import Counter
from collections.abc import Callable
from typing import get_args

from evenhand.engine.changes import candidate_changes
from evenhand.engine.core import Engine
from evenhand.engine.snapshot import snapshot
from evenhand.engine.tasks import Demand, Start, Task, UnplaceableError
from evenhand.model.explanation import Blocker, Cause, Change, Explanation, Request
from evenhand.model.units import Seconds

_MOST_BLOCKERS = 6
_MOST_USERS_AHEAD = 100
_MOST_TRIALS = 6


def explain(
    engine: Engine, task_id: int, now: Seconds, name_of: Callable[[int], str]
) -> Explanation:
    """`name_of` gives the driver's name for a task."""
    original = engine.ledger.tasks[task_id]
    new_copy = snapshot(engine, original)
    copy = new_copy()
    ledger, task = copy.ledger, copy.ledger.tasks[task_id]
    ledger.refresh(now)
    demand = ledger.shapes.demands[task.shape]
    over = ledger.quotas.blocking(task.user, demand, now)
    quota = over[1] if over else None
    ahead = _walk_the_line(copy, task, now)
    own_ahead = engine.ledger.queue.own_ahead(original)
    blockers = _blockers(copy, task, now, name_of)
    reservation = ledger.reservations.by_task.get(task_id)
    expected = reservation.start if reservation and reservation.start < math.inf else None
    trials = (
        _try(new_copy(), task_id, changed, now)
        for changed in candidate_changes(ledger, task, quota, now)[:_MOST_TRIALS]
    )
    concerned = {ledger.users.names[user] for user in (task.user, *ahead)}
    return Explanation(
        name_of(task_id),
        ledger.users.names[task.user],
        _request(copy, demand),
        now,
        now - task.submitted,
        len(ahead) + own_ahead + 1,
        [ledger.users.names[user] for user in ahead],
        own_ahead,
        quota,
        blockers[:_MOST_BLOCKERS],
        dict(Counter(blocker.cause for blocker in blockers[_MOST_BLOCKERS:])),
        _start_at_next_slot(new_copy(), task_id) if ledger.config.slot else expected,
        next(filter(None, trials), None),
        {name: factor for name, factor in ledger.users.boosts.items() if name in concerned},
    )


def _walk_the_line(engine: Engine, task: Task, now: Seconds) -> list[int]:
    """The users ahead. On the way, reserve as a pass would if anything could pass."""
    ledger, line = engine.ledger, engine.line
    reservations = ledger.reservations
    if task.id in reservations.by_task:
        return []
    holders = [each.task.user for each in reservations.by_task.values()]
    ahead = [user for user in holders if user != task.user]
    while len(ahead) < _MOST_USERS_AHEAD and (first := line.first(now, set(ahead))[0]):
        if ledger.quotas.all and ledger.pause_if_over_quota(first, now):
            continue
        if len(holders) < line.most_reservations and first.user not in holders:
            holders.append(first.user)
            reservations.reserve(first, now)
        if first.user == task.user:
            break
        ahead.append(first.user)
    return ahead


def _blockers(
    engine: Engine, task: Task, now: Seconds, name_of: Callable[[int], str]
) -> list[Blocker]:
    """Every machine, with those that tell the user most first."""
    ledger, resources = engine.ledger, engine.resources
    machines, size = ledger.machines, ledger.shapes.sizes[task.shape]
    demand = ledger.shapes.demands[task.shape]
    capable, right_model = (
        set(ledger.shapes.capable(task.shape)),
        ledger.shapes.right_model(task.shape),
    )
    ranked = []
    for machine, name in enumerate(machines.names):
        room, capacity = machines.room(machine), machines.amounts()[:, machine].tolist()
        reservation = ledger.reservations.by_machine.get(machine)
        is_own = bool(reservation and reservation.task is task)
        cause: Cause
        if machine not in capable:
            cause = (
                "too_small" if right_model[machine] or not capacity[machines.gpu] else "other_model"
            )
        elif not machines.up[machine]:
            cause = "down"
        elif not room.fits(size):
            cause = "busy"
        else:
            allowed = ledger.reservations.room_for(machine, now + (demand.time_limit or math.inf))
            cause = "fits" if is_own or allowed.fits(size) else "reserved"
        usable = room.for_one_task(size, machines.gpu, machines.whole_device)
        offered = capacity if cause == "too_small" else usable
        short = [row for row, wanted in enumerate(demand.amounts) if wanted > offered[row]]
        gap = max((1 - offered[row] / max(demand.amounts[row], 1) for row in short), default=0)
        blocker = Blocker(
            name,
            cause,
            {resources.names[row]: max(usable[row], 0) / resources.scales[row] for row in short},
            {resources.names[row]: capacity[row] / resources.scales[row] for row in short},
            name_of(reservation.task.id) if reservation else None,
            reservation.start if reservation and reservation.start < math.inf else None,
        )
        ranked.append(((not is_own, get_args(Cause).index(cause), gap, machine), blocker))
    return [blocker for _, blocker in sorted(ranked)]


def _try(engine: Engine, task_id: int, demand: Demand, now: Seconds) -> Change | None:
    """Do what the user would: cancel the task, and submit the changed one."""
    users, task = engine.ledger.users, engine.ledger.tasks[task_id]
    engine.finish(task_id, now)
    try:
        engine.submit(task_id, users.names[task.user], demand, now, users.team_name(task.user))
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
