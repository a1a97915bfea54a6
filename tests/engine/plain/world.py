"""Jobs, machines and shares for the plain `balanced`. Everything is worked out when it is asked."""

import math
from dataclasses import dataclass, field

from tests.engine.reference import Reference, rounded

CPU, GPU = 0, 2


@dataclass(eq=False)
class Job:
    id: int
    user: str
    amounts: tuple
    limit: float
    model: str | None
    nodes: int
    submitted: float
    on: dict = field(default_factory=dict)
    """Its GPUs on each of its machines."""
    started: float = 0.0
    deadline: float = math.inf
    estimate: float = 0.0
    evictions: int = 0
    is_evicting: bool = False

    @property
    def size(self):
        return self.amounts, self.nodes

    @property
    def lane(self):
        return self.user, self.amounts, self.limit, self.model, self.nodes


@dataclass(eq=False)
class Machine:
    name: str
    capacity: tuple
    model: str | None
    jobs: list = field(default_factory=list)


class World:
    """A room is a pair of lists: the amounts, and what is free of each GPU."""

    def __init__(self, machines, unit, config, common_sizes):
        self.machines, self.unit, self.config, self.common = machines, unit, config, common_sizes
        self.now, self.waiting, self.running = 0.0, [], []
        self.runs, self.paused = [], {}
        self.run_times, self.totals = {}, {}
        self.weights = {name: each.weight for name, each in (config.users | config.teams).items()}
        self.parents = {name: each.parent for name, each in config.teams.items()}
        self.parents |= {user: name for name, each in config.teams.items() for user in each.members}
        self.models = {each.model for each in machines if each.capacity[GPU]}

    # Room

    def empty(self, machine):
        return list(machine.capacity), [self.unit] * (machine.capacity[GPU] // self.unit)

    def room(self, machine, stays=lambda job: True):
        room = self.empty(machine)
        for job in filter(stays, machine.jobs):
            room = self.less(room, job, job.on[machine])
        return room

    def less(self, room, job, devices):
        each = min(job.amounts[GPU], self.unit)
        amounts = [free - asked for free, asked in zip(room[0], job.amounts, strict=True)]
        return amounts, [free - each * (n in devices) for n, free in enumerate(room[1])]

    def usable_devices(self, room, job):
        """The fullest first."""
        each = min(job.amounts[GPU], self.unit)
        return [
            n for free, n in sorted((free, n) for n, free in enumerate(room[1])) if free >= each
        ]

    def device_count(self, job):
        return math.ceil(job.amounts[GPU] / self.unit)

    def fits(self, room, job):
        is_enough = all(asked <= free for asked, free in zip(job.amounts, room[0], strict=True))
        return is_enough and len(self.usable_devices(room, job)) >= self.device_count(job)

    def left_by(self, room, job):
        emptiest = sorted(range(len(room[1])), key=lambda n: -room[1][n])
        devices = self.usable_devices(room, job) if self.fits(room, job) else emptiest
        after = self.less(room, job, devices[: self.device_count(job)])
        return tuple([max(free, 0) for free in part] for part in after)

    @staticmethod
    def both(one, other):
        return tuple(list(map(min, a, b)) for a, b in zip(one, other, strict=True))

    def could_hold(self, machine, job):
        return job.model in (None, machine.model) and self.fits(self.empty(machine), job)

    def has_room(self, machine, job):
        return job.model in (None, machine.model) and self.fits(self.room(machine), job)

    # Time

    def estimate(self, job):
        known = self.run_times.get((job.user, job.size)) or self.run_times.get(job.user)
        return min(max(*known[-2:], 60) if known else 600, job.limit)

    @staticmethod
    def by_limit(job):
        return job.deadline

    def by_estimate(self, job):
        estimate = job.estimate
        while job.started + estimate <= self.now:
            estimate *= 2
        end = job.started + estimate
        return min(end, job.deadline) if job.deadline > self.now else end

    def room_at(self, machine, time, end_of):
        return self.room(machine, lambda job: end_of(job) > time)

    def ready(self, machines, job, end_of):
        def when(machine):
            times = sorted({self.now, *(max(end_of(each), self.now) for each in machine.jobs)})
            return next(t for t in times if self.fits(self.room_at(machine, t, end_of), job))

        return max(map(when, machines), default=self.now)

    def is_blocked_since(self, machine, job, time):
        return not self.fits(self.room(machine, lambda each: each.started <= time), job)

    # Shares

    def lineage(self, node):
        """From the node up to the root, which is None."""
        return [node] if node is None else [node, *self.lineage(self.parents.get(node))]

    def parts(self, amounts, model=None, weighted=False):
        """As fractions of the machines of that model, or of all."""
        if (model, weighted) not in self.totals:
            own = [each for each in self.machines if model in (None, each.model)]
            wholes = [self.weigh(m.capacity, m.model) if weighted else m.capacity for m in own]
            self.totals[model, weighted] = list(map(sum, zip(*wholes, strict=True)))
        totals = self.totals[model, weighted]
        return [n / total if total else 0.0 for n, total in zip(amounts, totals, strict=True)]

    def weigh(self, amounts, model):
        return [*amounts[:GPU], amounts[GPU] * self.config.gpu_weights.get(model, 1)]

    def share(self, job):
        return max(self.parts(job.amounts)) * job.nodes

    def use(self, user, model, past=1, present=1):
        rate, total = math.log(2) / self.config.half_life, [0.0] * 3
        going = [(j.user, j.amounts, m, j.started, None) for j in self.running for m in j.on]
        for name, amounts, machine, start, end in self.runs + going:
            if name == user and model in (None, machine.model):
                ended = 0 if end is None else self.now - end
                mean = math.exp(-rate * ended) - math.exp(-rate * (self.now - start))
                part = past * mean + present * (end is None)
                weighed = self.weigh(amounts, machine.model)
                total = [sum_ + part * n for sum_, n in zip(total, weighed, strict=True)]
        return self.parts(total, model, weighted=True)

    def children(self, team):
        users = {job.user for job in self.waiting + self.running} | {run[0] for run in self.runs}
        nodes = {node for user in users for node in self.lineage(user)[:-1]}
        return sorted(node for node in nodes if self.parents.get(node) == team)

    def is_team(self, node):
        return node is None or node in self.config.teams

    def heads(self, paused=False):
        """The first job of each lane, in order of submission."""
        firsts = {job.lane: job for job in sorted(self.waiting, key=lambda job: -job.id)}
        found = [job for lane, job in firsts.items() if paused or lane not in self.paused]
        return sorted(found, key=lambda job: job.id)

    def first_few(self, most, test):
        """Of each user's lanes that pass the test."""
        jobs = list(filter(test, self.heads()))
        return [j for n, j in enumerate(jobs) if sum(e.user == j.user for e in jobs[:n]) < most]

    def first_by_shares(self, jobs):
        """Among one job of each of some users."""
        if len(jobs) < 2:
            return jobs[0]
        models = [job.model for job in jobs if job.amounts[GPU]]
        is_narrow = len(self.models) > 1 and len(models) > 1 and models.count(None) < 2
        model = next(filter(None, models)) if is_narrow else None
        held = [sum(job.amounts[row] * job.nodes for job in self.running) for row in range(3)]
        full = [row for row, part in enumerate(self.parts(held)) if part > 1 - 1e-9]
        can_grow = [job for job in jobs if not any(job.amounts[row] for row in full)]
        if not (self.config.teams and can_grow):
            full, can_grow = [], jobs
        in_line = {job.user for job in self.heads()}

        def branch(node):
            """Its use, level, whether it waits, and the job that it puts forward."""
            if self.is_team(node):
                below = [branch(child) for child in self.children(node)]
                able = [each for each in below if each[3]]
                best = min(able, key=lambda each: (rounded(each[1]), each[3].id), default=None)
                scales = [min(best[1] / b[1], 1) if best and b[2] and b[1] else 1 for b in below]
                use = [
                    sum(s * b[0][r] for s, b in zip(scales, below, strict=True)) for r in range(3)
                ]
                waits, job = any(each[2] for each in below), best and best[3]
            else:
                use = [part * (row not in full) for row, part in enumerate(self.use(node, model))]
                waits, job = node in in_line, next((j for j in can_grow if j.user == node), None)
            return use, max(use) / self.weights.get(node, 1), waits, job

        return branch(None)[3]

    # Placement

    def stranded(self, room, machine):
        total = 0.0
        for job, weight in self.common:
            runs = job.amounts[GPU] and job.model in (None, machine.model) and self.fits(room, job)
            each = min(job.amounts[GPU], self.unit)
            total += weight * sum(free for free in room[1] if not runs or free < each)
        return total / self.unit

    def best_devices(self, machine, job):
        room = self.room(machine)
        usable = self.usable_devices(room, job)
        if not 0 < job.amounts[GPU] < self.unit:
            return usable[: self.device_count(job)]
        return [
            min(usable, key=lambda n: rounded(self.stranded(self.less(room, job, [n]), machine)))
        ]

    def place(self, job, rooms):
        """Among the machines that may take it, each with the room that it may have there."""

        def cost(machine):
            room = self.room(machine)
            free = self.parts(room[0])
            score = Reference.log_dre(self.parts(job.amounts), free)
            if self.models:
                after = self.less(room, job, self.best_devices(machine, job))
                score = 0.55 * score - self.stranded(after, machine) + self.stranded(room, machine)
            return -rounded(score), rounded(sum(free)), self.machines.index(machine)

        def devices(machine):
            usable, best = self.usable_devices(rooms[machine], job), self.best_devices(machine, job)
            is_part = 0 < job.amounts[GPU] < self.unit
            return tuple(
                best if is_part and best[0] in usable else usable[: self.device_count(job)]
            )

        best = sorted(rooms, key=cost)[: job.nodes]
        return {machine: devices(machine) for machine in best} if len(best) == job.nodes else None
