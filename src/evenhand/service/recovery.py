"""Bringing an engine into line with the store, the machines and the configuration."""

import json
from collections.abc import Mapping
from functools import cache

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand, Migrate, Start
from evenhand.model.amounts import Amounts
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.protocol.messages import Job, Submission
from evenhand.service.fleet import Fleet
from evenhand.service.store import Store
from evenhand.service.venues import Venues

# A run this many half-lives ago counts for a thousandth of what it did.
_HALF_LIVES = 10
_RUN_TIMES = 10_000


def demand_of(engine: Engine, job: Job | Submission) -> Demand:
    amounts = engine.resources.to_units(job.resources)
    return Demand(amounts, job.time_limit, tuple(job.gpu_models), job.nodes)


def recover(
    store: Store, fleet: Fleet, config: Config, now: float
) -> tuple[Engine, dict[int, str]]:
    """The engine, and for each queued task that it cannot take, the reason."""
    engine = Engine(Venues(fleet, config).queue_cluster(), Policy.named(config.policy), config)
    fleet.tell(engine, store.machines.drained(), now)
    _remember_past_use(engine, store, config, now)
    for user, team, resources, nodes, seconds in store.listing.run_times(_RUN_TIMES):
        demand = Demand(_known(engine, json.loads(resources)), nodes=nodes)
        engine.remember_run_time(user, demand, seconds, team)
    refused = _report_tasks(engine, store, fleet, now)
    for boost in store.credits.boosts(now):
        engine.boost(boost, now)
    for run in store.runs.open():
        if run.moved:
            engine.remember_move(run.key, run.moved)
        if run.moving_to:
            engine.begin_moves([Migrate(run.key, run.machine, run.moving_to, "drain")])
    engine.recall(store.engine_memory.load(), now)
    return engine, refused


def adapt(engine: Engine, store: Store, fleet: Fleet, config: Config, now: float) -> dict[int, str]:
    """Change the engine in place. Returns the queued tasks that it can no longer take, and why."""
    cluster, policy = Venues(fleet, config).queue_cluster(), Policy.named(config.policy)
    # New rules may weigh the past differently, or charge it to other teams.
    recount = config != engine.config
    refused = engine.reconfigure(cluster, policy, config, now, recount)
    fleet.tell(engine, store.machines.drained(), now)
    if recount:
        _remember_past_use(engine, store, config, now)
    return refused


def _remember_past_use(engine: Engine, store: Store, config: Config, now: float) -> None:
    owners = (*config.users.values(), *config.teams.values())
    reach = max([_HALF_LIVES * config.half_life, *(o.period for o in owners if o.allowance)])
    for use in store.history.since(now - reach):
        amounts = _known(engine, {use.resource: use.amount})
        team = use.team or None
        engine.remember(use.user, amounts, use.gpu_model, use.first, use.last, now, team)


def _known(engine: Engine, amounts: Mapping[str, float]) -> Amounts:
    return engine.resources.to_units({n: amounts.get(n, 0.0) for n in engine.resources.names})


def _adopt(engine: Engine, fleet: Fleet, key: int, job: Job, queued: float, now: float) -> None:
    # A computer's machines may have been declared anew. What runs is on it all the same.
    names = (name if name in fleet.reports else next(iter(fleet.reports)) for name in job.machines)
    places = dict(zip(names, map(tuple, job.devices or [[]] * job.nodes), strict=True))
    demand = Demand(_known(engine, job.resources), job.time_limit, tuple(job.gpu_models), job.nodes)
    start = Start(key, tuple(places), tuple(places.values()))
    engine.adopt(start, job.user, demand, queued, job.started or now, now, job.team)


def _report_tasks(engine: Engine, store: Store, fleet: Fleet, now: float) -> dict[int, str]:
    @cache
    def demand(resources: str, gpu_models: str, time_limit: float | None, nodes: int) -> Demand:
        amounts = engine.resources.to_units(json.loads(resources))
        return Demand(amounts, time_limit, tuple(json.loads(gpu_models)), nodes)

    refused, running = {}, {task.key: task.job for task in store.listing.running()}
    for key, user, team, queued, *request in store.listing.in_engine():
        if key in running:
            _adopt(engine, fleet, key, running[key], queued or now, now)
            continue
        try:
            engine.submit(key, user, demand(*request), queued, team)
        except InputError as error:
            refused[key] = str(error)
    return refused
