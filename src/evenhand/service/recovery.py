"""A new engine that knows what the store knows."""

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand, Start
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.model.machines import Cluster
from evenhand.protocol.messages import Job, Submission
from evenhand.service.store import Store

# A run this many half-lives ago counts for a thousandth of what it did.
_HALF_LIVES = 10


def demand_of(engine: Engine, job: Job | Submission) -> Demand:
    return Demand(engine.resources.to_units(job.resources), job.time_limit, tuple(job.gpu_models))


def recover(
    store: Store, cluster: Cluster, config: Config, now: float
) -> tuple[Engine, dict[str, str]]:
    """The engine, and for each waiting job that it cannot take, the reason."""
    engine = Engine(cluster, Policy.named(config.policy), config)
    names = dict.fromkeys(machine.name for machine in cluster.machines)

    # The machines may have been declared anew. What ran was on this computer all the same.
    def places(machines: list[str]) -> tuple[str, ...]:
        return tuple(name if name in names else cluster.machines[0].name for name in machines)

    def held(amounts: dict[str, float], time_limit: float | None = None) -> Demand:
        known = {name: amounts.get(name, 0.0) for name in engine.resources.names}
        return Demand(engine.resources.to_units(known), time_limit)

    owners = (*config.users.values(), *config.teams.values())
    reach = max([_HALF_LIVES * config.half_life, *(o.period for o in owners if o.allowance)])
    for user, team, amounts, machines, started, ended in store.runs_since(now - reach):
        engine.remember(user, held(amounts), places(machines), started, ended, now, team)
    refused = {}
    for job in store.jobs(finished_too=False):
        try:
            if job.started is None:
                engine.submit(
                    int(job.id), job.user, demand_of(engine, job), job.submitted, job.team
                )
            else:
                start = Start(int(job.id), places(job.machines), tuple(map(tuple, job.devices)))
                demand = held(job.resources, job.time_limit)
                engine.adopt(start, job.user, demand, job.started, now, job.team)
        except InputError as error:
            refused[job.id] = str(error)
    return engine, refused
