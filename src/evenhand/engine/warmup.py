"""Loading the kernels before they are needed."""

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.standings import standings
from evenhand.engine.tasks import Demand
from evenhand.model.config import Config
from evenhand.model.machines import CPU, GPU, Cluster, Machine


def warm_up(policy: Policy, cluster: Cluster, config: Config) -> None:
    """Make a few small decisions, so that no real one waits for a kernel to be compiled."""
    resource = GPU if cluster.totals.get(GPU) else CPU
    machines = Machine("a", {resource: 2}), Machine("b", {resource: 2})
    engine = Engine(Cluster(machines), policy, Config())
    small, large = (Demand(engine.resources.to_units({resource: n}), 60.0 * n) for n in (1, 2))
    for task, demand in enumerate((large, small, large, large, small._replace(time_limit=1.0))):
        engine.submit(task, str(task), demand, 0.0, "team" if config.teams and task > 2 else None)
    engine.decide(0.0)
    standings(engine, 0.0)
