"""`max_held`, `max_running` and `allowance`, of a user or of a team."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from evenhand.engine.state.pool import Pool
from evenhand.engine.state.room import Need
from evenhand.engine.state.task import Task
from evenhand.model.amounts import Amounts, Resources
from evenhand.model.config import UserConfig
from evenhand.model.errors import InputError, UnplaceableError, located
from evenhand.model.explanation import QuotaBlock
from evenhand.model.heap import Heap
from evenhand.model.units import Amount, Seconds, format_amount

if TYPE_CHECKING:
    from evenhand.engine.state.lanes import Lane
    from evenhand.engine.state.users import User

_HOUR: Final = 3600.0
_OF_A_MODEL: Final = "gpu:"


@final
class ModelCap:
    """A cap, in units, on the GPUs of one model. It counts tasks that do not name the model."""

    def __init__(self, model: str, most: float, pool: Pool) -> None:
        self.model = model
        self.classes = pool.classes_named([model])
        self.most: i64 = round(most * float(pool.whole_device))
        self.held: i64 = 0


@final
class Quota:
    """The limits of one user or team, and what counts against them.

    An allowance charges a running task the rest of its time limit too, until it ends.
    """

    def __init__(self, kind: str, name: str, settings: UserConfig, pool: Pool, key: str) -> None:
        """`key` is its place in the configuration."""
        self.owner, resources = f"{kind} {name}", pool.resources
        self.users: list[User] = []
        self.running: dict[Task, None] = {}
        self.paused: dict[Lane, None] = {}
        # When the allowance that paused a lane starts its next period.
        self.renews_at = math.inf
        self._resources = resources
        self._period: float = settings.period
        held = {
            name: n for name, n in settings.max_held.items() if not name.startswith(_OF_A_MODEL)
        }
        self.most = _limits(held, resources, f"{key}.max_held", 1.0)
        self.models = [
            ModelCap(name.removeprefix(_OF_A_MODEL), amount.value, pool)
            for name, amount in settings.max_held.items()
            if name not in held
        ]
        self._pool = pool
        self._most_running = (
            math.inf if settings.max_running is None else float(settings.max_running)
        )
        self._allowed = _limits(settings.allowance, resources, f"{key}.allowance", _HOUR)
        self._has_allowance = bool(settings.allowance)
        self.held = vec[i64]([0] * len(resources.names))
        self.spent = vec[float]([0.0] * len(resources.names))
        self._updated = -math.inf
        # What running tasks have left of their limits, and how fast that falls.
        self._committed, self._draining = self.spent[:], self.spent[:]
        self._commitments: dict[int, Task] = {}
        self._limits_ending = Heap()

    def admit(self, need: Need) -> None:
        """Refuse what would be blocked even with nothing held or spent."""
        if not self._most_running:
            raise UnplaceableError(f"The max_running of {self.owner} is 0. Ask an admin.")
        never = self._model_block(need, True)
        if never is not None:
            raise UnplaceableError(
                f"The job needs {never.needed:g} {never.resource}, and the max_held of "
                f"{self.owner} is {never.limit:g}. Ask for less, or for another model."
            )
        for row in range(len(self.held)):
            block = self._block(need, row, self.most[row], self._allowed[row], None)
            if block is not None:
                sized = block.resource in self._resources.in_bytes
                unit = f"{block.resource}-hours" if block.kind == "allowance" else block.resource
                raise UnplaceableError(
                    f"The job needs {format_amount(block.needed, sized)} {unit}, and the "
                    f"{block.kind} of {block.owner} is {format_amount(block.limit, sized)}. "
                    "Ask for less."
                )

    def block(self, need: Need, now: Seconds) -> QuotaBlock | None:
        self._advance(now)
        if self.is_full():
            return QuotaBlock(self.owner, "max_running", "jobs", self._most_running, 0, 1, None)
        for row in range(len(self.held)):
            room = self.most[row] - float(self.held[row])
            left = self._allowed[row] - self.spent[row] - self._committed[row]
            block = self._block(need, row, room, left, self._period_start(now) + self._period)
            if block is not None:
                return block
        return self._model_block(need, False) if self.models else None

    def is_full(self) -> bool:
        return len(self.running) >= self._most_running

    def capped(self, need: Need, if_idle: bool) -> int:
        """The classes of machine on which the need's GPUs would exceed a model's cap."""
        asked, classes = need.amounts[self._pool.gpu] * need.nodes, 0
        for cap in self.models:
            if asked and asked + (0 if if_idle else cap.held) > cap.most:
                classes |= cap.classes
        return classes

    def _model_block(self, need: Need, if_idle: bool) -> QuotaBlock | None:
        """The block by a model's cap, if the caps leave too few machines for the need."""
        pool, capped = self._pool, self.capped(need, if_idle)
        caps = [cap for cap in self.models if cap.classes & capped & need.classes]
        if not caps:
            return None
        rest = Need(need.amounts[:])
        rest.become(need)
        rest.classes &= ~capped
        if pool.count_capable(rest, need.nodes) >= need.nodes:
            return None
        cap, unit = caps[0], float(pool.whole_device)
        most, left = float(cap.most) / unit, max(float(cap.most - cap.held), 0.0) / unit
        needed = _total(need, pool.gpu) / unit
        return QuotaBlock(self.owner, "max_held", f"gpu:{cap.model}", most, left, needed, None)

    def _block(
        self, need: Need, row: i64, room: float, left: float, renews: Seconds | None
    ) -> QuotaBlock | None:
        amount = _total(need, row)
        cost = amount * need.time_limit if need.time_limit < math.inf else 0.0
        allowed = self._allowed[row]
        noise = 1e-9 * allowed
        is_spent = allowed < math.inf and (left <= noise or cost > left + noise)
        if not amount or not (amount > room or is_spent):
            return None
        name, scale = self._resources.names[row], self._resources.scales[row]
        if amount > room:
            most, rest = self.most[row] / scale, max(room / scale, 0.0)
            return QuotaBlock(self.owner, "max_held", name, most, rest, amount / scale, None)
        most, rest, needed = [each / scale / _HOUR for each in (allowed, max(left, 0.0), cost)]
        return QuotaBlock(self.owner, "allowance", name, most, rest, needed, renews)

    def is_spent_for(self, need: Need, now: Seconds) -> bool:
        return self._has_allowance and self._is_spent_after(need, None, now)

    def would_spend(self, task: Task, other: Task, now: Seconds) -> bool:
        """Whether the allowance admits `other` now, and would not after `task`."""
        if not self._has_allowance or self._is_spent_after(other.shape.need, None, now):
            return False
        return self._is_spent_after(other.shape.need, task, now)

    def _is_spent_after(self, need: Need, task: Task | None, now: Seconds) -> bool:
        self._advance(now)
        for row in range(len(self.held)):
            left = self._allowed[row] - self.spent[row] - self._committed[row]
            if task is not None:
                limit = task.shape.need.time_limit
                seconds = limit if limit < math.inf else task.run_time_estimate()
                left -= _total(task.shape.need, row) * seconds
            if self._block(need, row, math.inf, left, None) is not None:
                return True
        return False

    def room(self) -> vec[float]:
        """What `max_held` leaves of each resource."""
        room = self.most[:]
        for row in range(len(room)):
            room[row] -= float(self.held[row])
        return room

    def has_room(self, need: Need) -> bool:
        return fits(need, self.room())

    def would_fill(self, task: Task, other: Task) -> bool:
        """Whether the two compete for a resource of which `max_held` leaves too little for both."""
        if len(self.running) + 2 > self._most_running:
            return True
        for row in range(len(self.held)):
            one, two = _total(task.shape.need, row), _total(other.shape.need, row)
            if one and two and float(self.held[row]) + one + two > self.most[row]:
                return True
        return False

    def forecast(self, need: Need, by_estimates: bool, now: Seconds) -> tuple[Seconds, vec[float]]:
        """When `max_held` will leave room, and what the need then leaves."""
        tasks, room, time = list(self.running), self.room(), now
        ends = [each.expected_end(now) if by_estimates else each.deadline for each in tasks]
        for end, place in sorted([(end, place) for place, end in enumerate(ends)]):
            if end > time and fits(need, room):
                break
            time = max(time, end)
            give_back(room, tasks[place].shape.need, 1.0)
        give_back(room, need, -1.0)
        return time, room

    def is_blocked_since(self, need: Need, time: Seconds) -> bool:
        """Whether the tasks that had started by `time` are alone enough to block the need."""
        room = self.room()
        for task in self.running:
            if task.started > time:
                give_back(room, task.shape.need, 1.0)
        return not fits(need, room)

    def book(self, task: Task, sign: i64, now: Seconds) -> None:
        self._advance(now)
        need = task.shape.need
        for row in range(len(self.held)):
            self.held[row] += sign * need.amounts[row] * need.nodes
        for cap in self.models:
            on_model = [each for each in task.machines() if each.class_bit & cap.classes]
            cap.held += sign * need.amounts[self._pool.gpu] * len(on_model)
        if sign < 0:
            del self.running[task]
            self._end_commitment(task.id)
            return
        self.running[task] = None
        if self._has_allowance and now < _limit_ends(task) < math.inf:
            self._commitments[task.id] = task
            self._limits_ending.push(_limit_ends(task), task.id)
            self._commit(task, 1.0)

    def remember(self, amounts: Amounts, start: Seconds, end: Seconds, now: Seconds) -> None:
        self._advance(now)
        seconds = max(end - max(start, self._period_start(now)), 0.0)
        for row, amount in enumerate(amounts):
            self.spent[row] += float(amount) * seconds

    def spent_by(self, now: Seconds) -> list[float]:
        """The resource-seconds used so far in the period that `now` is in."""
        return [self._spent_by(row, now) for row in range(len(self.held))]

    def set_spent(self, spent: list[float], now: Seconds) -> None:
        self._advance(now)
        self.spent = vec[float](spent)

    def _spent_by(self, row: i64, now: Seconds) -> float:
        began = self._period_start(now)
        before = self.spent[row] if self._updated >= began else 0.0
        return before + float(self.held[row]) * (now - max(self._updated, began))

    def _period_start(self, now: Seconds) -> Seconds:
        return now // self._period * self._period

    def _advance(self, now: Seconds) -> None:
        if not self._has_allowance:
            return
        for row in range(len(self.held)):
            self.spent[row] = self._spent_by(row, now)
            if self._commitments:
                self._committed[row] -= self._draining[row] * (now - self._updated)
        self._updated = now
        while self._limits_ending.least_key() <= now:
            id = int(self._limits_ending.pop())
            if id in self._commitments and _limit_ends(self._commitments[id]) <= now:
                self._end_commitment(id)
        # Tasks that end early leave their entries behind, for as long as their limits are.
        if self._limits_ending.size() > 2 * len(self._commitments) + 16:
            self._limits_ending = Heap()
            for task in self._commitments.values():
                self._limits_ending.push(_limit_ends(task), task.id)

    def _end_commitment(self, id: int) -> None:
        if id in self._commitments:
            self._commit(self._commitments.pop(id), -1.0)

    def _commit(self, task: Task, sign: float) -> None:
        need = task.shape.need
        for row in range(len(self.held)):
            amount = sign * float(need.amounts[row] * need.nodes)
            self._committed[row] += amount * (_limit_ends(task) - self._updated)
            self._draining[row] += amount


def fits(need: Need, room: vec[float]) -> bool:
    """Whether the need, over all its machines, fits in the room under a cap."""
    return all(_total(need, row) <= room[row] for row in range(len(room)) if need.amounts[row])


def give_back(room: vec[float], need: Need, sign: float) -> None:
    for row in range(len(room)):
        room[row] += sign * _total(need, row)


def _total(need: Need, row: i64) -> float:
    return float(need.amounts[row]) * float(need.nodes)


def _limit_ends(task: Task) -> Seconds:
    """When the task's time limit ends. Unlike its deadline, an eviction does not move this."""
    return task.started + task.shape.need.time_limit


def _limits(amounts: dict[str, Amount], resources: Resources, key: str, times: float) -> vec[float]:
    with located(key):
        units = resources.to_units({name: amount.value for name, amount in amounts.items()})
        for name, amount in amounts.items():
            if amount.value and amount.in_bytes != (name in resources.in_bytes):
                fix = "Leave the unit out." if amount.in_bytes else 'Write it like "64G".'
                raise InputError(f"{name} is not in the machines' unit. {fix}")
    pairs = zip(resources.names, units, strict=True)
    limits = [float(unit) * times if name in amounts else math.inf for name, unit in pairs]
    return vec[float](limits)
