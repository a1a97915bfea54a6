"""The engine's `balanced` and the plain one make the same decisions, cycle by cycle."""

import math
import random

import pytest

from evenhand.engine.tasks import Start
from tests.engine.drawn import USERS, draw_events, draw_machines, draw_rules
from tests.engine.lab import Lab
from tests.engine.plain.balanced import Balanced
from tests.engine.plain.reclaim import Reclaiming
from tests.engine.plain.world import GPU, Job, Machine


class Shadowed(Lab):
    """Tells the plain scheduler all that the engine is told, and compares their answers."""

    def __init__(self, *capacities, **config):
        super().__init__("balanced", *capacities, **config)
        engine, self.jobs = self.engine, {}
        units, rules = engine.resources.to_units, engine.config
        machines = [
            Machine(name, units({k: n for k, n in each.items() if k != "model"}), each.get("model"))
            for name, each in self.machines.items()
        ]
        common = [(self.demand(cpu=1, gpu=0.5), 0.25), (self.demand(cpu=4, gpu=2), 0.75)]
        engine.expect_shapes({demand: int(4 * part) for demand, part in common})
        for user in USERS:
            engine.state.users.get(user, None)
        self.plain = (Reclaiming if rules.reclaim else Balanced)(
            machines,
            units({"gpu": 1})[GPU],
            rules,
            [(self.job(0, "", demand), part) for demand, part in common],
            caps={
                name: units({"cpu": each.max_held["cpu"].value})[0]
                for name, each in (rules.users | rules.teams).items()
                if each.max_held
            },
        )

    def job(self, id, user, demand):
        model = next(iter(demand.gpu_models), None) if demand.amounts[GPU] else None
        limit = demand.time_limit or math.inf
        return Job(id, user, demand.amounts, limit, model, demand.nodes, self.now)

    def submit(self, user, copies=1, *arguments, **asked):
        asked["model"] = asked.get("model") if asked.get("gpu") else None
        for _ in range(copies):
            task = super().submit(user, 1, *arguments, **asked)
            self.jobs[task] = self.job(task, user, self.demands[task])
            self.plain.submit(self.jobs[task])

    def finish(self, task):
        self.plain.now = self.now
        self.plain.stop(self.jobs[task], requeue=task in self.leaving)
        super().finish(task)

    def decide(self):
        is_due, before = self.engine.wakeup_time() <= self.now, len(self.log)
        started = super().decide()
        if is_due:
            self.plain.now = self.now
            self.plain.cycle()
            assert [told(each) for _, each in self.log[before:]] == self.plain.decisions, self.now
        return started


def told(decision):
    if not isinstance(decision, Start):
        return "evict", decision.task
    devices = decision.devices or [()] * len(decision.machines)
    return "start", decision.task, dict(zip(decision.machines, devices, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_the_engine_decides_as_the_plain_balanced_does(seed):
    rng = random.Random(seed)
    machines, rules = draw_machines(rng)[:40], draw_rules(rng)
    rules["patience"] = rng.choice(["10m", "20m", "2h"])
    rules["users"].get("y", {}).pop("allowance", None)
    lab = Shadowed(*machines, **rules)
    for event in draw_events(seed, lab, round(120 / len(machines) ** 0.45), calm=True):
        event()
    lab.run_until(lab.now + 1800)
    assert lab.started


@pytest.mark.parametrize("seed", range(1, 20))
def test_they_agree_while_large_jobs_wait_in_a_stream_of_small_ones(seed):
    rng = random.Random(seed)
    pick, count = rng.choice, rng.choice([1, 2, 3, 5])
    team = {"members": ["u", "v"], "max_held": {"cpu": 6}}
    lab = Shadowed(
        *({"cpu": pick([4, 6]), "memory": 8} for _ in range(count)),
        patience=pick(["30m", "2h"]),
        teams=pick([{}, {"t": team}]),
        users={"w": {"weight": pick([0.05, 1])}},
        reclaim=seed % 8 == 0,
    )
    with_limits = pick([0, 0, 0.5, 1])
    for _ in range(130):
        lasts = pick([300, 2000, 5000, 5000, 40_000]) * rng.uniform(0.5, 1)
        size = pick([{"cpu": 1}] * 4 + [{"cpu": 4}, {"cpu": 3, "nodes": min(count, 2)}])
        limit = lasts * pick([1, 3]) if rng.random() < with_limits else None
        lab.submit(pick("uvwx"), 1, lasts, limit=limit, memory=1, **size)
        lab.run_until(lab.now + pick([0, 30, 8000 / count]))
    assert len(lab.started) > 20
