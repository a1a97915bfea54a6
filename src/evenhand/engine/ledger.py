"""Everything that the engine knows, and the four changes that keep its parts in step."""

import math

from evenhand.engine import kernels
from evenhand.engine.ageing import Ageing
from evenhand.engine.boosts import Boosts
from evenhand.engine.history import History
from evenhand.engine.machines import Machines
from evenhand.engine.policy import Policy
from evenhand.engine.queue import Queue
from evenhand.engine.quotas import Quota, Quotas
from evenhand.engine.reservations import Reservations
from evenhand.engine.shapes import Shapes
from evenhand.engine.slots import Slots
from evenhand.engine.tasks import Spot, Task
from evenhand.engine.users import Users
from evenhand.model.amounts import Resources
from evenhand.model.config import Config, MarketConfig
from evenhand.model.machines import GPU, Cluster
from evenhand.model.units import Seconds


class Ledger:
    """Parts that a policy does not use are not kept up, so that it does not pay for them."""

    def __init__(self, cluster: Cluster, policy: Policy, config: Config) -> None:
        self.policy = policy
        self.config = config
        resources = Resources.of(cluster)
        counts_slots = policy.order == "slots"
        counted = len(resources.names) + counts_slots
        self.keeps_history = policy.keeps_history
        self.reclaims = config.reclaim and policy.order != "submission"
        self._reserves = self.reclaims or policy.when_blocked in ("reserve", "promise")
        self.machines = machines = Machines(resources, counted, bool(cluster.totals.get(GPU)))
        slots = Slots(machines, config.slots_per_machine, counted - 1) if counts_slots else None
        self.shapes = shapes = Shapes(machines, slots)
        self.users = users = Users(config, counted, self.keeps_history)
        self.boosts = Boosts(config.market or MarketConfig(), users)
        self.queue = Queue(machines, shapes)
        self.history = History(config, machines)
        self.quotas = Quotas(config, users, resources)
        self.reservations = Reservations(machines, shapes)
        promises = policy.when_blocked == "promise"
        self.ageing = Ageing(config.patience, shapes) if promises else None
        self.tasks: dict[int, Task] = {}
        self.evicting: set[int] = set()
        self.renewals: dict[Quota, Seconds] = {}
        """When each allowance that blocks a task starts its next period."""
        for machine in cluster.machines:
            machines.set_up(machines.add(machine), True)

    def enqueue(self, task: Task) -> None:
        self.queue.add(task)
        if self.ageing:
            self.ageing.add(task)

    def dequeue(self, task: Task) -> None:
        self.queue.remove(task)
        if self.ageing:
            self.ageing.remove(task)
        if task.id in self.reservations.by_task:
            self.reservations.drop(self.reservations.by_task[task.id])
            self.queue.begin_pass()

    def occupy(self, task: Task, spot: Spot, started: Seconds, now: Seconds) -> None:
        task.machines, task.devices = spot
        task.started = started
        task.deadline = started + (self.shapes.demands[task.shape].time_limit or math.inf)
        for machine in task.machines:
            self.machines.running[machine][task.id] = task
        self._book(task, 1, now)
        if self.reclaims:
            self.users.running[task.user][task.id] = task
        if self._reserves:
            self.reservations.started(task)

    def vacate(self, task: Task, now: Seconds) -> None:
        for machine in task.machines:
            del self.machines.running[machine][task.id]
            self.machines.mark_freed(machine)
        self._book(task, -1, now)
        if self.reclaims:
            del self.users.running[task.user][task.id]
            self.evicting.discard(task.id)
        if self._reserves:
            self.reservations.ended(task)
        task.machines = ()

    def running(self) -> dict[int, Task]:
        return {id: task for tasks in self.machines.running for id, task in tasks.items()}

    def hold_room(self, task: Task, machine: int, sign: int) -> None:
        """Take or give back room for a task that is on its way, at no cost to its user."""
        machines, nobody = self.machines, self.users.held[:1].copy()
        kernels.book(
            self.shapes.need,
            task.shape,
            sign,
            machines.free,
            machines.sites,
            machines.blocks,
            machine,
            nobody,
            0,
            machines.per_unit,
            machines.logs,
        )
        machines.mark_freed(machine)

    def _book(self, task: Task, sign: int, now: Seconds) -> None:
        machines, shapes = self.machines, self.shapes
        for machine in task.machines:
            kernels.book(
                shapes.need,
                task.shape,
                sign,
                machines.free,
                machines.sites,
                machines.blocks,
                machine,
                self.users.held,
                task.user,
                machines.per_unit,
                machines.logs,
            )
            if task.devices:
                size = shapes.sizes[task.shape]
                machines.book_devices(machine, size, task.devices_on(machine), sign)
            if self.keeps_history:
                self.history.book(task.user, shapes.need, task.shape, machine, sign, now)
        if self.ageing:
            self.ageing.book(task, sign)
        if self.quotas.all:
            for quota in self.quotas.of(task.user):
                quota.book(task, shapes.demands[task.shape], sign, now)
                if sign < 0:
                    self._resume(quota)

    def refresh(self, now: Seconds) -> None:
        """Catch up with what has changed since the last pass."""
        changed = self.machines.refresh()
        if changed and self.keeps_history:
            self.history.refresh()
        if self.boosts.next_end <= now:
            self.boosts.refresh(now)
        if self.renewals:
            for quota in [quota for quota, time in self.renewals.items() if time <= now]:
                self._resume(quota)
        if self.reservations.by_task:
            self.reservations.refresh(now, changed)

    def pause_if_over_quota(self, task: Task, now: Seconds) -> bool:
        """Take the task's lane out of line until the quota that blocks it might let it start."""
        found = self.quotas.blocking(task.user, self.shapes.demands[task.shape], now)
        if not found:
            return False
        quota, block = found
        if (lane := self.queue.pause(task)) is not None:
            quota.paused_lanes.append(lane)
        if block.renews is not None:
            self.renewals[quota] = block.renews
        if reservation := self.reservations.by_task.get(task.id):
            self.reservations.drop(reservation)
            self.queue.begin_pass()
        return True

    def _resume(self, quota: Quota) -> None:
        self.renewals.pop(quota, None)
        while quota.paused_lanes:
            self.queue.resume(quota.paused_lanes.pop())
