"""A small cluster that a test drives by hand."""

from collections import Counter
from itertools import count

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand
from evenhand.model.config import Config
from evenhand.model.machines import Cluster, Machine


class Lab:
    def __init__(self, policy, *capacities, **config):
        machines = tuple(Machine(f"m{n + 1}", each) for n, each in enumerate(capacities))
        policy = Policy.named(policy) if isinstance(policy, str) else policy
        self.engine = Engine(Cluster(machines), policy, Config.parse(config, "test"))
        self.now = 0.0
        self.owners = {}
        self.running = {}
        self._ids = count()

    def demand(self, **amounts):
        return Demand(self.engine.resources.to_units(amounts))

    def submit(self, user, copies=1, **amounts):
        for _ in range(copies):
            task = next(self._ids)
            self.engine.submit(task, user, self.demand(**amounts), self.now)
            self.owners[task] = user
        return task

    def decide(self):
        """The tasks that start, each with its machine."""
        started = {start.task: start.machines[0] for start in self.engine.decide(self.now)}
        self.running |= started
        return started

    def finish(self, task):
        self.running.pop(task, None)
        self.engine.finish(task, self.now)

    def counts(self):
        self.decide()
        return Counter(self.owners[task] for task in self.running)

    def shares(self):
        return {standing.user: standing.share for standing in self.engine.standings()}
