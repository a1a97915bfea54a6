"""Loading the kernels before they are needed."""

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand
from evenhand.model.config import Config
from evenhand.model.machines import CPU, Cluster, Machine


def warm_up(policy: Policy) -> None:
    """Make one small decision, so that no real one waits for a kernel to be compiled."""
    cluster = Cluster((Machine("a", {CPU: 1}), Machine("b", {CPU: 1})))
    engine = Engine(cluster, policy, Config())
    for task, user in enumerate("abc"):
        engine.submit(task, user, Demand(engine.resources.to_units({CPU: 1})), 0.0)
    engine.decide(0.0)
