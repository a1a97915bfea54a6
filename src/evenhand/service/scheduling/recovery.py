"""Telling an engine what the store holds."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from evenhand.backends.contract import GRACE_SECONDS
from evenhand.engine.core import Engine
from evenhand.engine.tasks import ANYWHERE, Demand, Start, where_of
from evenhand.model.amounts import Amounts
from evenhand.model.errors import InputError
from evenhand.protocol.messages import Submission
from evenhand.service.records import JobRecord, Task, placement_of
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.store import Store

# A run this many half-lives ago counts for a thousandth of what it did.
_HALF_LIVES = 10
_RUN_TIMES = 10_000


def requested_demand(engine: Engine, job: JobRecord | Submission) -> Demand:
    rules = (
        (job.placement, job.is_spare)
        if isinstance(job, JobRecord)
        else (placement_of(job), job.preemptible)
    )
    amounts = engine.resources.to_units(job.resources)
    return Demand(amounts, job.time_limit, tuple(job.gpu_models), job.nodes, *rules)


def demand_of(engine: Engine, job: JobRecord | Submission) -> Demand:
    return requested_demand(engine, job)._replace(
        time_limit=time_held(job.time_limit, job.kill_after)
    )


def time_held(time_limit: float | None, kill_after: float | None) -> float | None:
    """The time limit that the engine plans with: it adds any `kill_after` beyond the usual."""
    return time_limit and time_limit + max((kill_after or 0) - GRACE_SECONDS, 0)


def remember_past_use(engine: Engine, store: Store, now: float) -> None:
    config = engine.config
    owners = (config.everyone, *map(config.user, config.users), *config.teams.values())
    reach = max([_HALF_LIVES * config.half_life, *(o.period for o in owners if o.allowance)])
    for use in store.history.since(now - reach):
        # A clock that was wrong may have left times in the future.
        ahead, amounts = max(use.last - now, 0), _known(engine, {use.resource: use.amount})
        times = use.first - ahead, use.last - ahead, now
        engine.remember(use.user, amounts, use.gpu_model, *times, use.team or None)


def report_tasks(engine: Engine, store: Store, fleet: Fleet, now: float) -> dict[int, str]:
    """Load queued and running tasks into the engine. Returns the refused keys, with causes."""

    @cache
    def demand(*request: Any) -> Demand:
        resources, models, limit, nodes, kill_after, placement, is_spare = request
        amounts = engine.resources.to_units(json.loads(resources))
        where = where_of(json.loads(placement)) if placement else ANYWHERE
        limit, models = time_held(limit, kill_after), tuple(json.loads(models))
        return Demand(amounts, limit, models, nodes, where, bool(is_spare))

    for user, team, resources, nodes, seconds in store.listing.run_times(_RUN_TIMES):
        size = Demand(_known(engine, json.loads(resources)), nodes=nodes)
        engine.remember_run_time(user, size, seconds, team)
    refused, running = {}, {task.key: task for task in store.listing.running()}
    for key, user, team, queued, priority, *request in store.listing.in_engine():
        if key in running:
            _adopt(engine, fleet, running[key], now)
            continue
        try:
            engine.submit(key, user, demand(*request), min(queued, now), team, priority)
        except InputError as error:
            refused[key] = str(error)
    return refused


def _known(engine: Engine, amounts: Mapping[str, float]) -> Amounts:
    """The amounts in the engine's units, without resources that the cluster no longer has."""
    return engine.resources.to_units({n: amounts.get(n, 0.0) for n in engine.resources.names})


def _adopt(engine: Engine, fleet: Fleet, task: Task, now: float) -> None:
    job = task.job
    # Its machine may have been renamed in machines.csv. It still runs on this computer.
    names = (name if name in fleet.reports else next(iter(fleet.reports)) for name in task.machines)
    places = dict(zip(names, map(tuple, task.devices or [[]] * job.nodes), strict=True))
    amounts, limit = _known(engine, job.resources), time_held(job.time_limit, job.kill_after)
    demand = Demand(amounts, limit, tuple(job.gpu_models), job.nodes, job.placement, job.is_spare)
    start = Start(task.key, tuple(places), tuple(places.values()))
    queued, started = (min(time or now, now) for time in (task.queued, task.started))
    engine.adopt(start, job.user, demand, queued, started, now, job.team, job.priority)
