"""The policies written straight from their definitions, with no index."""

import math
from dataclasses import dataclass
from fractions import Fraction


def rounded(score):
    return round(score * 1e9)


@dataclass
class Task:
    id: int
    user: str
    demand: tuple
    machine: str | None = None


class Reference:
    """Resource 0 is the CPU."""

    def __init__(self, policy, capacities, slots_per_machine=14):
        self.policy = policy
        self.capacity = dict(capacities)
        self.down = set()
        self.weights = {}
        self.tasks = []
        self.slots_per_machine = slots_per_machine
        self.largest = None

    def submit(self, id, user, demand):
        """Whether any machine could hold it."""
        if self.largest is None:
            totals = [sum(column) for column in zip(*self.capacity.values(), strict=True)]
            self.largest = max(
                self.capacity.values(),
                key=lambda each: sum(
                    Fraction(n, t) for n, t in zip(each, totals, strict=True) if t
                ),
            )
        placeable = any(self.fits_beside([], demand, machine) for machine in self.capacity)
        if placeable:
            self.tasks.append(Task(id, user, demand))
        return placeable

    def finish(self, id):
        self.tasks = [task for task in self.tasks if task.id != id]

    def decide(self):
        started = []
        while task := self.next_task():
            task.machine = self.place(task.demand)
            started.append((task.id, task.machine))
        return started

    def waiting(self):
        return [task for task in self.tasks if task.machine is None]

    def next_task(self):
        waiting = self.waiting()
        if self.policy == "fifo":
            return waiting[0] if waiting and self.fitting(waiting[0].demand) else None
        firsts = {}
        for task in waiting:
            if self.fitting(task.demand):
                firsts.setdefault(task.user, task)
        return min(firsts.values(), key=self.rank, default=None)

    def rank(self, task):
        weight = self.weights.get(task.user, 1.0)
        held = [each.demand for each in self.tasks if each.machine and each.user == task.user]
        if self.policy == "slots":
            return rounded(sum(map(self.slots_taken, held)) / weight)
        share = max(self.shares(map(sum, zip(*held, strict=True)))) / weight if held else 0
        drw = weight * max(self.shares(task.demand)) if self.policy == "mdrf" else 0
        return rounded(share), -rounded(drw)

    def place(self, demand):
        machines = self.fitting(demand)
        score = {"mdrf": self.log_dre, "drfh": self.best_fit}.get(self.policy)
        if score is None:
            return machines[0]

        def key(machine):
            free = self.shares(self.free(machine))
            return -rounded(score(self.shares(demand), free)), rounded(sum(free))

        return min(machines, key=key)

    @staticmethod
    def log_dre(demand, free):
        p = [share / sum(demand) for share in demand]
        q = [share / sum(free) for share in free]
        return -sum(pr * math.log(pr / qr) for pr, qr in zip(p, q, strict=True) if pr)

    @staticmethod
    def best_fit(demand, free):
        first = 0 if demand[0] else max(range(len(demand)), key=lambda r: rounded(demand[r]))
        return -sum(
            abs(d / demand[first] - f / free[first]) for d, f in zip(demand, free, strict=True)
        )

    def up(self):
        return [machine for machine in self.capacity if machine not in self.down]

    def shares(self, amounts):
        totals = map(sum, zip(*(self.capacity[machine] for machine in self.up()), strict=True))
        return [n / total if total else 0.0 for n, total in zip(amounts, totals, strict=True)]

    def demands_on(self, machine):
        return [task.demand for task in self.tasks if task.machine == machine]

    def free(self, machine):
        there = self.demands_on(machine)
        return [n - sum(each[r] for each in there) for r, n in enumerate(self.capacity[machine])]

    def fitting(self, demand):
        return [m for m in self.up() if self.fits_beside(self.demands_on(m), demand, m)]

    def fits_beside(self, others, demand, machine):
        together, capacity = [*others, demand], self.capacity[machine]
        if self.policy == "slots" and sum(map(self.slots_taken, together)) > self.slots_of(
            capacity
        ):
            return False
        return all(sum(each[r] for each in together) <= n for r, n in enumerate(capacity))

    def in_slots(self, amounts):
        pairs = zip(amounts, self.largest, strict=True)
        return [Fraction(n * self.slots_per_machine, size) for n, size in pairs if n and size]

    def slots_taken(self, demand):
        return math.ceil(max(self.in_slots(demand), default=1))

    def slots_of(self, capacity):
        return math.floor(min(self.in_slots(capacity), default=self.slots_per_machine))
