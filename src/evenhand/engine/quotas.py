"""`max_held` and `allowance`, of users and of teams."""

import math
from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from evenhand.engine.tasks import Demand, Task, UnplaceableError
from evenhand.engine.users import Users
from evenhand.model.amounts import Resources
from evenhand.model.arrays import Floats
from evenhand.model.config import Amounts, Config, UserConfig
from evenhand.model.errors import InputError, located
from evenhand.model.explanation import QuotaBlock
from evenhand.model.units import Seconds, format_amount

_HOUR = 3600.0


class Quota:
    """One user's or team's limits. A running task is also charged the rest of its time limit."""

    def __init__(self, owner: str, key: str, settings: UserConfig, resources: Resources) -> None:
        self.owner = owner
        self.paused_lanes: list[int] = []
        self._resources = resources
        self._period = settings.period
        self._most = self._limits(settings.max_held, f"{key}.max_held")
        self._allowed = self._limits(settings.allowance, f"{key}.allowance") * _HOUR
        self._held = np.zeros(len(resources.names), np.int64)
        self._spent = np.zeros(len(resources.names))
        self._promised, self._draining = np.zeros_like(self._spent), np.zeros_like(self._spent)
        self._promises: dict[int, tuple[Seconds, Floats]] = {}
        self._deadlines: list[tuple[Seconds, int]] = []
        self._updated = -math.inf

    def _limits(self, amounts: Amounts, key: str) -> Floats:
        resources = self._resources
        with located(key):
            units = resources.to_units({name: amount.value for name, amount in amounts.items()})
            for name, amount in amounts.items():
                if amount.value and amount.in_bytes != (name in resources.in_bytes):
                    fix = "Leave the unit out." if amount.in_bytes else 'Write it like "64G".'
                    raise InputError(f"{name} is not in the machines' unit. {fix}")
        return np.where([name in amounts for name in resources.names], units, np.inf)

    def renews(self, now: Seconds) -> Seconds:
        return (now // self._period + 1) * self._period

    def refusal(self, demand: Demand) -> QuotaBlock | None:
        """What would block the demand even with nothing held or spent."""
        return self._block(demand, self._most, self._allowed, None)

    def block(self, demand: Demand, now: Seconds) -> QuotaBlock | None:
        self._advance(now)
        left = self._allowed - self._spent - self._promised
        return self._block(demand, self._most - self._held, left, self.renews(now))

    def _block(
        self, demand: Demand, room: Floats, left: Floats, renews: Seconds | None
    ) -> QuotaBlock | None:
        amounts = np.array(demand.amounts, np.float64) * demand.nodes
        cost = amounts * (demand.time_limit or 0)
        names, scales = self._resources.names, self._resources.scales
        for row in np.flatnonzero(amounts).tolist():
            if amounts[row] > room[row]:
                limit, rest, needed = (
                    float(a[row]) / scales[row] for a in (self._most, room, amounts)
                )
                return QuotaBlock(
                    self.owner, "max_held", names[row], limit, max(rest, 0), needed, None
                )
            noise = 1e-9 * self._allowed[row]
            if noise < math.inf and (left[row] <= noise or cost[row] > left[row] + noise):
                hours = (float(a[row]) / scales[row] / _HOUR for a in (self._allowed, left, cost))
                limit, rest, needed = hours
                return QuotaBlock(
                    self.owner, "allowance", names[row], limit, max(rest, 0), needed, renews
                )
        return None

    def book(self, task: Task, demand: Demand, sign: int, now: Seconds) -> None:
        self._advance(now)
        amounts = np.array(demand.amounts) * demand.nodes
        self._held += sign * amounts
        if sign < 0:
            self._end_promise(task.id)
        elif now < task.deadline < math.inf:
            self._promises[task.id] = task.deadline, amounts
            heappush(self._deadlines, (task.deadline, task.id))
            self._promised += amounts * (task.deadline - now)
            self._draining += amounts

    def remember(self, amounts: Sequence[int], start: Seconds, end: Seconds, now: Seconds) -> None:
        self._advance(now)
        seconds = end - max(start, self.renews(now) - self._period)
        self._spent += np.array(amounts, np.float64) * max(seconds, 0)

    def _advance(self, now: Seconds) -> None:
        began = self.renews(now) - self._period
        if self._updated < began:
            self._spent[:] = 0
        self._spent += self._held * (now - max(self._updated, began))
        if self._promises:
            self._promised -= self._draining * (now - self._updated)
        self._updated = now
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, task = heappop(self._deadlines)
            if task in self._promises and self._promises[task][0] == deadline:
                self._end_promise(task)

    def _end_promise(self, task: int) -> None:
        if promise := self._promises.pop(task, None):
            deadline, amounts = promise
            self._promised -= amounts * (deadline - self._updated)
            self._draining -= amounts


class Quotas:
    def __init__(self, config: Config, users: Users, resources: Resources) -> None:
        self._users = users
        self._config = config
        self._resources = resources
        self.all = {
            (kind, name): Quota(f"{kind} {name}", f"{kind}s.{name}", settings, resources)
            for kind, configured in (("user", config.users), ("team", config.teams))
            for name, settings in configured.items()
            if settings.max_held or settings.allowance
        }
        self._of_user: dict[int, list[Quota]] = {}

    def of(self, user: int) -> list[Quota]:
        if user not in self._of_user:
            teams = self._config.lineage(self._users.team_name(user))
            keys = [("user", self._users.names[user]), *(("team", team) for team in teams)]
            self._of_user[user] = [self.all[key] for key in keys if key in self.all]
        return self._of_user[user]

    def admit(self, user: int, demand: Demand) -> None:
        for quota in self.of(user):
            if block := quota.refusal(demand):
                sized = block.resource in self._resources.in_bytes
                unit = f"{block.resource}-hours" if block.kind == "allowance" else block.resource
                raise UnplaceableError(
                    f"The job needs {format_amount(block.needed, sized)} {unit}, and the "
                    f"{block.kind} of {block.owner} is {format_amount(block.limit, sized)}. "
                    "Ask for less."
                )

    def blocking(self, user: int, demand: Demand, now: Seconds) -> tuple[Quota, QuotaBlock] | None:
        for quota in self.of(user):
            if block := quota.block(demand, now):
                return quota, block
        return None
