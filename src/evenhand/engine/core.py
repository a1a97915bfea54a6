"""The engine: drivers report what happened, and it answers with decisions."""

import math
from itertools import count
from typing import NamedTuple

from evenhand.engine import kernels
from evenhand.engine.machines import Machines
from evenhand.engine.order import Order
from evenhand.engine.placement import Placement
from evenhand.engine.policy import Policy
from evenhand.engine.queue import Queue
from evenhand.engine.shapes import Shapes
from evenhand.engine.slots import Slots
from evenhand.engine.tasks import Decision, Demand, Start, Task
from evenhand.engine.users import Users
from evenhand.model.amounts import Resources
from evenhand.model.config import Config
from evenhand.model.machines import Cluster, Machine
from evenhand.model.units import Seconds


class Standing(NamedTuple):
    user: str
    weight: float
    held: dict[str, float]
    dominant_resource: str | None
    share: float
    """The fraction of the dominant resource that is held, before dividing by the weight."""


class Engine:
    """At one instant, report all finishes, then all arrivals, and then call `decide`."""

    def __init__(self, cluster: Cluster, policy: Policy, config: Config) -> None:
        self.policy = policy
        self.resources = Resources.of(cluster)
        counts_slots = policy.order == "slots"
        rows = len(self.resources.names) + counts_slots
        self._machines = machines = Machines(self.resources, rows)
        self._slots = Slots(machines, config.slots_per_machine, rows - 1) if counts_slots else None
        self._shapes = Shapes(machines, self._slots)
        self._users = Users(config.users, rows)
        self._queue = Queue(machines, self._shapes)
        self._order = Order(policy, self._queue, self._users, machines, self._shapes)
        self._placement = Placement(policy, machines, self._shapes)
        self._slot = config.slot
        self._tasks: dict[int, Task] = {}
        self._turns = count()
        self._due: Seconds | None = None
        for machine in cluster.machines:
            machines.set_up(machines.add(machine), True)

    def decide(self, now: Seconds) -> list[Decision]:
        """Start waiting tasks, least-served user first, until none may."""
        if self._due is None or now < self._due:
            return []
        self._due = None
        decisions: list[Decision] = []
        queue = self._queue
        self._machines.refresh()
        queue.begin_pass()
        must_fit = self.policy.when_blocked == "skip"
        while queue.size and (users := queue.contenders(must_fit)):
            task = self._order.choose(users)
            machines = self._placement.choose(task.shape, *queue.machines_for(task.shape))
            if not machines:
                break
            decisions.append(self._start(task, machines))
        self._machines.forget_freed()
        return decisions

    def next_wakeup(self) -> Seconds | None:
        """When time alone could next change a decision."""
        return self._due

    def submit(self, task: int, user: str, demand: Demand, now: Seconds) -> None:
        """Queue a task, or raise `UnplaceableError` if no machine could ever hold it."""
        self._queue.add(self._new_task(task, user, self._shapes.admit(demand), now))
        self._changed(now)

    def check(self, demand: Demand) -> None:
        """Raise what `submit` would."""
        self._shapes.admit(demand)

    def adopt(
        self, task: int, user: str, demand: Demand, machines: tuple[str, ...], now: Seconds
    ) -> None:
        """Count a task that is already running, even if it overfills its machine."""
        places = tuple(map(self._machines.index, machines))
        record = self._new_task(task, user, self._shapes.index(demand), now)
        record.machines = places
        self._book(record, 1)

    def finish(self, task: int, now: Seconds) -> None:
        """The task is gone: it ended, failed to start, or was withdrawn while it waited."""
        record = self._tasks.pop(task)
        if record.machines:
            self._release(record)
        else:
            self._queue.remove(record)
        self._changed(now)

    def requeue(self, task: int, now: Seconds) -> None:
        """A running task was lost, and waits again in its old place."""
        record = self._tasks[task]
        self._release(record)
        self._queue.add(record)
        self._changed(now)

    def add_machine(self, machine: Machine, now: Seconds) -> None:
        self._machines.set_up(self._machines.add(machine), True)
        if self._slots and self._shapes.demands:
            self._slots.count_machines()
        self._changed(now)

    def set_machine_up(self, name: str, up: bool, now: Seconds) -> None:
        """A machine that is down takes no tasks. Those on it stay until they are reported gone."""
        self._machines.set_up(self._machines.index(name), up)
        self._changed(now)

    def set_weight(self, user: str, weight: float, now: Seconds) -> None:
        self._users.set_weight(user, weight)
        self._changed(now)

    def is_running(self, task: int) -> bool:
        return bool(self._tasks[task].machines)

    def tasks_on(self, machine: str) -> list[int]:
        return list(self._machines.running[self._machines.index(machine)])

    def tasks_of(self, user: str | None) -> list[int]:
        """The waiting and running tasks of one user, or of all."""
        names = self._users.names
        return [task.id for task in self._tasks.values() if user in (None, names[task.user])]

    def standings(self) -> list[Standing]:
        self._machines.refresh()
        names, users = self.resources.names, self._users
        standings = []
        for user, name in enumerate(users.names):
            held = users.held[user, : len(names)]
            shares = held * self._machines.per_unit
            standings.append(
                Standing(
                    name,
                    users.weights.item(user),
                    self.resources.from_units(held.tolist()),
                    names[shares.argmax()] if shares.any() else None,
                    round(float(shares.max()), 9),
                )
            )
        return standings

    def _new_task(self, task: int, user: str, shape: int, now: Seconds) -> Task:
        assert task not in self._tasks, f"task {task} was reported twice"
        record = Task(task, self._users.index(user), shape, next(self._turns), now)
        self._tasks[task] = record
        return record

    def _changed(self, now: Seconds) -> None:
        if not self._queue.size:
            self._due = None
        elif self._due is None:
            self._due = math.ceil(round(now / self._slot, 9)) * self._slot if self._slot else now

    def _start(self, task: Task, machines: tuple[int, ...]) -> Start:
        self._queue.remove(task)
        task.machines = machines
        self._book(task, 1)
        names = self._machines.names
        return Start(task.id, tuple([names[machine] for machine in machines]))

    def _release(self, task: Task) -> None:
        self._book(task, -1)
        for machine in task.machines:
            self._machines.mark_freed(machine)
        task.machines = ()

    def _book(self, task: Task, sign: int) -> None:
        machines = self._machines
        for machine in task.machines:
            if sign > 0:
                machines.running[machine][task.id] = task
            else:
                del machines.running[machine][task.id]
            kernels.book(
                self._shapes.need,
                task.shape,
                sign,
                machines.free,
                machine,
                self._users.held,
                task.user,
                machines.per_unit,
                machines.logs,
            )
