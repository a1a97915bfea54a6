"""The engine: drivers report what happened, and it answers with decisions."""

import math
from collections.abc import Mapping

from evenhand.engine.boosts import Boost
from evenhand.engine.ledger import Ledger
from evenhand.engine.line import Line
from evenhand.engine.migrations import Migrations
from evenhand.engine.policy import Policy
from evenhand.engine.reclaim import Reclaim
from evenhand.engine.tasks import Decision, Demand, Devices, Start, Task
from evenhand.model.amounts import Amounts
from evenhand.model.config import Config
from evenhand.model.machines import Cluster
from evenhand.model.units import Seconds


class Engine:
    """At one instant, report all finishes, then all arrivals, and then call `decide`.

    `ledger` and `line` are for the engine's own package. Drivers use the methods.
    """

    def __init__(self, cluster: Cluster, policy: Policy, config: Config) -> None:
        self.policy = policy
        self.ledger = ledger = Ledger(cluster, policy, config)
        self.line = Line(ledger)
        self.resources = ledger.machines.resources
        self._reclaim = Reclaim(ledger, self.line) if ledger.reclaims else None
        self.migrations = Migrations(ledger, self.line)
        self._slot = config.slot
        self._turns = 0
        self._admitted: dict[tuple[str, Demand, str | None], tuple[int, int]] = {}
        self._due: Seconds | None = None

    def decide(self, now: Seconds) -> list[Decision]:
        if not self.migrations.is_active:
            return self._pass(now)
        # Tasks that must leave a machine have the first claim on the room that is free.
        leaving = self.migrations.evacuations(now)
        return [*leaving, *self._pass(now), *self.migrations.round_if_due(now)]

    def _pass(self, now: Seconds) -> list[Decision]:
        """Start waiting tasks, least-served user first, until none may. Then reclaim."""
        if self._due is None or now < self._due:
            return []
        ledger, line = self.ledger, self.line
        ledger.refresh(now)
        decisions: list[Decision] = []
        if line.has_news():
            for task, spot in line.starts(now):
                ledger.dequeue(task)
                ledger.occupy(task, spot, now, now)
                decisions.append(Start(task.id, ledger.machines.named(spot[0]), spot[1]))
            line.end_pass(now)
        wakeup = ledger.boosts.next_end
        if ledger.renewals:
            wakeup = min(wakeup, *ledger.renewals.values())
        if self._reclaim:
            decisions += self._reclaim.evictions(now)
            wakeup = min(wakeup, self._reclaim.wakeup)
        self._due = None
        if wakeup < math.inf:
            self._changed(wakeup)
        return decisions

    def next_wakeup(self) -> Seconds | None:
        """When time alone could next change a decision."""
        if self.migrations.is_active and (time := self.migrations.wakeup()) < math.inf:
            return time if self._due is None else min(time, self._due)
        return self._due

    def submit(
        self, task: int, user: str, demand: Demand, now: Seconds, team: str | None = None
    ) -> None:
        """Queue a task, or raise `UnplaceableError` if it could never start."""
        row, shape = self._admitted.get((user, demand, team)) or self.admit(user, demand, team)
        self.ledger.enqueue(self._new_task(task, row, shape, now))
        if self.line.placement.fragmentation:
            self.line.placement.fragmentation.observe(demand)
        self._changed(now)

    def admit(self, user: str, demand: Demand, team: str | None = None) -> tuple[int, int]:
        """Raise what `submit` would. Returns the rows of the user and the shape."""
        ledger = self.ledger
        shape, row = ledger.shapes.admit(demand), ledger.users.index(user, team)
        if ledger.quotas.all:
            ledger.quotas.admit(row, demand)
        ledger.history.make_room(row)
        self._admitted[user, demand, team] = row, shape
        return row, shape

    def adopt(
        self,
        start: Start,
        user: str,
        demand: Demand,
        started: Seconds,
        now: Seconds,
        team: str | None = None,
    ) -> None:
        """Count a task that is already running, even if it overfills its machine."""
        ledger = self.ledger
        places = tuple(map(ledger.machines.index, start.machines))
        devices = tuple(
            tuple(device for device in own if device < len(ledger.machines.devices(machine)))
            for machine, own in zip(places, start.devices, strict=False)
        )
        for machine in places:
            self.remember(
                user, demand.amounts, ledger.machines.models[machine], started, now, now, team
            )
        row, shape = ledger.users.index(user, team), ledger.shapes.index(demand)
        task = self._new_task(start.task, row, shape, started)
        ledger.occupy(task, (places, devices if any(devices) else ()), started, now)

    def remember(
        self,
        user: str,
        amounts: Amounts,
        gpu_model: str,
        start: Seconds,
        end: Seconds,
        now: Seconds,
        team: str | None = None,
    ) -> None:
        """Count a run from before this engine towards history and allowances."""
        ledger = self.ledger
        row = ledger.users.index(user, team)
        ledger.history.make_room(row)
        ledger.history.remember(row, amounts, gpu_model, start, end, now)
        for quota in ledger.quotas.of(row):
            quota.remember(amounts, start, end, now)

    def finish(self, task: int, now: Seconds) -> None:
        """The task is gone: it ended, failed to start, or was withdrawn while it waited."""
        record = self.ledger.tasks.pop(task)
        if task in self.migrations.moving:
            self.migrations.end(record, False, now)
        if record.machines:
            self.ledger.vacate(record, now)
        else:
            self.ledger.dequeue(record)
        self._changed(now)

    def requeue(self, task: int, now: Seconds) -> None:
        """A running task was lost or evicted, and waits again in its old place."""
        record = self.ledger.tasks[task]
        if task in self.migrations.moving:
            self.migrations.end(record, False, now)
        self.ledger.vacate(record, now)
        self.ledger.enqueue(record)
        self._changed(now)

    def end_move(self, task: int, arrived: bool, now: Seconds) -> None:
        self.migrations.end(self.ledger.tasks[task], arrived, now)
        self._changed(now)

    def remember_move(self, task: int, ended: Seconds) -> None:
        """An adopted task was moved, so that it gets its rest."""
        self.ledger.tasks[task].moved = ended

    def set_machine_up(self, name: str, up: bool, now: Seconds) -> None:
        """A machine that is down takes no tasks. Those on it stay until they are reported gone."""
        self.ledger.machines.set_up(self.ledger.machines.index(name), up)
        self._changed(now)

    def set_outside_use(
        self, name: str, amounts: Mapping[str, float], devices: Devices, now: Seconds
    ) -> None:
        """What others have taken of a machine, in place of what was reported before."""
        machines = self.ledger.machines
        machine = machines.index(name)
        known = tuple(each for each in devices if each < len(machines.devices(machine)))
        machines.set_outside(machine, self.resources.to_units(amounts), known)
        self._changed(now)

    def set_weight(self, user: str, weight: float, now: Seconds) -> None:
        self.ledger.users.set_weight(user, weight)
        self._changed(now)

    def boost(self, boost: Boost, now: Seconds) -> None:
        self.ledger.users.index(boost.user, None)
        self.ledger.boosts.add(boost, now)
        self._changed(now)

    def expect_shapes(self, counts: Mapping[Demand, int]) -> None:
        """Give placement the common shapes in advance, in place of those that it would learn."""
        if self.line.placement.fragmentation:
            self.line.placement.fragmentation.expect(counts)

    def capacity(self) -> dict[str, float]:
        """Of the machines that are up."""
        return self.resources.from_units(self.ledger.machines.totals().tolist())

    def knows(self, task: int) -> bool:
        return task in self.ledger.tasks

    def has_waiting(self) -> bool:
        return self.ledger.queue.size > 0

    def is_waiting(self, task: int) -> bool:
        return task in self.ledger.tasks and not self.ledger.tasks[task].machines

    def tasks_on(self, machine: str) -> list[int]:
        return list(self.ledger.machines.running[self.ledger.machines.index(machine)])

    def tasks_of(self, user: str | None) -> list[int]:
        """The waiting and running tasks of one user, or of all."""
        names = self.ledger.users.names
        return [task.id for task in self.ledger.tasks.values() if user in (None, names[task.user])]

    def _new_task(self, task: int, user: int, shape: int, now: Seconds) -> Task:
        assert task not in self.ledger.tasks, f"task {task} was reported twice"
        self._turns += 1
        record = self.ledger.tasks[task] = Task(task, user, shape, self._turns, now)
        return record

    def _changed(self, time: Seconds) -> None:
        if not self.ledger.queue.size:
            self._due = None
        elif self._due is None or time < self._due:
            slot = self._slot
            self._due = max(math.ceil(round(time / slot, 9)) * slot, time) if slot else time
