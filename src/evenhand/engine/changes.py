"""Smaller demands that might start at once, for `explain` to try."""

import math
from collections.abc import Iterator

from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Demand, Task
from evenhand.model.explanation import QuotaBlock
from evenhand.model.units import Seconds

# Taking another GPU model is counted like giving up this fraction of one resource.
_OTHER_MODEL = 0.25


def candidate_changes(
    ledger: Ledger, task: Task, quota: QuotaBlock | None, now: Seconds
) -> list[Demand]:
    """Those that give up least come first. None drops a resource altogether."""
    asked = ledger.shapes.demands[task.shape]
    found: dict[Demand, int] = {}
    for demand in _within_quota(ledger, asked, quota):
        for machine in range(len(ledger.machines)):
            for changed in _for_machine(ledger, task, demand, machine, now):
                found[changed] = found.get(changed, 0) + 1
    options = [
        *found,
        *(each._replace(nodes=count) for each, count in found.items() if count < each.nodes),
    ]
    usable = (
        each
        for each in options
        if each != asked
        and all(map(bool.__eq__, map(bool, each.amounts), map(bool, asked.amounts)))
    )
    return sorted(usable, key=lambda each: _loss(asked, each))


def _within_quota(ledger: Ledger, demand: Demand, quota: QuotaBlock | None) -> Iterator[Demand]:
    if quota is None:
        yield demand
    elif quota.kind == "max_held":
        resources = ledger.machines.resources
        row = resources.names.index(quota.resource)
        offered = list(demand.amounts)
        offered[row] = int(quota.left * resources.scales[row]) // demand.nodes
        yield _shrunk(ledger, demand, offered)
    elif demand.time_limit and (
        limit := _round_time(demand.time_limit * quota.left / quota.needed)
    ):
        yield demand._replace(time_limit=limit)


def _for_machine(
    ledger: Ledger, task: Task, demand: Demand, machine: int, now: Seconds
) -> Iterator[Demand]:
    machines, size = ledger.machines, ledger.shapes.sizes[task.shape]
    if not machines.up[machine]:
        return
    if demand.gpu_models and machines.models[machine] not in demand.gpu_models:
        demand = demand._replace(gpu_models=())
    reservation = ledger.reservations.by_machine.get(machine)
    is_own = bool(reservation and reservation.task is task)
    ends = -math.inf if is_own else now + (demand.time_limit or math.inf)
    rooms = [(demand, ledger.reservations.room_for(machine, ends))]
    has_gap = reservation and reservation.start < ends and reservation.start < math.inf
    if reservation and has_gap and (limit := _round_time(reservation.start - now)):
        rooms.append((demand._replace(time_limit=limit), machines.room(machine)))
    for timed, room in rooms:
        yield _shrunk(ledger, timed, room.for_one_task(size, machines.gpu, machines.whole_device))


def _shrunk(ledger: Ledger, demand: Demand, offered: list[int]) -> Demand:
    """The demand cut to what is offered, in amounts that a user would type."""
    resources = ledger.machines.resources
    amounts = []
    for name, scale, asked, most in zip(
        resources.names, resources.scales, demand.amounts, offered, strict=False
    ):
        sized = name in resources.in_bytes
        steps = (scale << 30, scale << 20) if sized else (scale, scale // 100, scale // 10_000)
        step = next((step for step in steps if 0 < step <= most), None)
        amounts.append(asked if asked <= most else most // step * step if step else 0)
    return demand._replace(amounts=tuple(amounts))


def _round_time(seconds: Seconds) -> Seconds:
    """Down to whole minutes."""
    return seconds // 60 * 60


def _loss(asked: Demand, changed: Demand) -> float:
    pairs = [*zip(asked.amounts, changed.amounts, strict=True), (asked.nodes, changed.nodes)]
    loss = sum(1 - after / before for before, after in pairs if before)
    if changed.time_limit != asked.time_limit and changed.time_limit:
        loss += 1 - changed.time_limit / asked.time_limit if asked.time_limit else 0.5
    return loss + _OTHER_MODEL * (changed.gpu_models != asked.gpu_models)
