"""What each machine has, what is free on it, and what runs there."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from evenhand.engine.state.outlook import Outlook
from evenhand.engine.state.room import Need, Room
from evenhand.engine.state.task import Spot, Task
from evenhand.engine.state.windows import Window, barring, first_clear, is_open_to
from evenhand.engine.tasks import Devices
from evenhand.model.amounts import Amounts
from evenhand.model.units import Seconds

if TYPE_CHECKING:
    from evenhand.engine.state.reservations import Reservation

_MACHINES_PER_BLOCK: Final = 32
_CHILDREN_PER_BLOCK: Final = 8


@final
class Block:
    """A node of a tree over the machines. Its `version` tells a search what it may skip.

    Its members, from `first` up to `last`, are machines if it is a leaf and blocks otherwise.
    """

    def __init__(self, index: i64, first: i64, last: i64, is_leaf: bool) -> None:
        self.index = index
        self.first = first
        self.last = last
        self.is_leaf = is_leaf
        self.parent: Block | None = None
        self.version: i64 = 0


def block_tree(machines: list[MachineState]) -> list[Block]:
    """The blocks over these machines, by index. The last is the root."""
    blocks: list[Block] = []
    for first in range(0, max(len(machines), 1), _MACHINES_PER_BLOCK):
        members = machines[first : first + _MACHINES_PER_BLOCK]
        blocks.append(Block(len(blocks), first, first + len(members), True))
        for machine in members:
            machine.block = blocks[-1]
    first = 0
    while first < len(blocks) - 1:
        children = blocks[first : first + _CHILDREN_PER_BLOCK]
        blocks.append(Block(len(blocks), first, first + len(children), False))
        for child in children:
            child.parent = blocks[-1]
        first += len(children)
    return blocks


@final
class MachineState:
    """One machine. Its class is its GPU model, and each class has one `class_bit`."""

    def __init__(self, index: i64, name: str, model: str, class_bit: int, capacity: Room) -> None:
        self.index = index
        self.name = name
        self.model = model
        self.class_bit = class_bit
        self.gpu_weight = 1.0
        self.up = True
        self.capacity = capacity
        # The capacity, less what is taken by work that is not the engine's.
        self.usable = capacity
        self.free = capacity.copy()
        self.running = vec[Task]()
        # The running tasks that have a time limit, soonest end first.
        self.by_deadline: list[Task] = []
        # Built on first use, and dropped when the machine is empty.
        self.outlook: Outlook | None = None
        self.reservation: Reservation | None = None
        # While it is reserved, what the reserved task will leave free.
        self.leftover = capacity
        # The windows that had not ended at the last cycle, and that cycle's time.
        self.windows: list[Window] | None = None
        self.windows_as_of = -math.inf
        self.is_opening = False
        self.block: Block | None = None
        # One object serves every task that has this machine alone and no GPU.
        self.spot: Spot | None = None

    def has_room(self, need: Need) -> bool:
        return self.free.fits(need) and self.is_open_to(need)

    def is_open_to(self, need: Need) -> bool:
        """Whether it could start here now, if there were room."""
        if not (self.up and self.suits(need)) or need.capped & self.class_bit:
            return False
        return self.windows is None or barring(self.windows, need, self.windows_as_of) is None

    def suits(self, need: Need) -> bool:
        """Whether the need allows this machine, by GPU model, partition, feature and name."""
        allowed = need.allowed
        return need.classes & self.class_bit != 0 and (
            allowed is None or allowed.has[self.index] != 0
        )

    def takes(self, need: Need, now: Seconds) -> bool:
        """Whether a task may start here now: it has room, and would delay no reservation."""
        if not self.has_room(need):
            return False
        if self.reservation is None or self._can_backfill(need, now + need.time_limit):
            return True
        return self.free.fits_within(self.leftover, need)

    def room_until(self, need: Need, end: Seconds) -> Room:
        """The room that a task which runs until `end` may use without delaying a reservation."""
        return self.free if self._can_backfill(need, end) else self.free.within(self.leftover)

    def _can_backfill(self, need: Need, end: Seconds) -> bool:
        """Whether a task that runs until `end` may use room that is reserved here.

        It may if it ends in time, or if it runs in its team's window, which the reserved task must
        wait out anyway.
        """
        reservation, windows = self.reservation, self.windows
        if reservation is None or end <= reservation.backfill_deadline():
            return True
        if windows is None or not is_open_to(windows, need, self.windows_as_of):
            return False
        return barring(windows, reservation.task.shape.need, self.windows_as_of) is not None

    def is_capable(self, need: Need) -> bool:
        """Whether the need would fit if the machine were empty and up."""
        return self.suits(need) and self.capacity.fits(need)

    def could_hold(self, need: Need) -> bool:
        """Whether the need will fit once all the engine's tasks here have ended."""
        is_open = self.up and self.suits(need) and not need.capped & self.class_bit
        return is_open and self.usable.fits(need)

    def is_empty(self) -> bool:
        return self.free.equals(self.capacity)

    def free_without(self, tasks: list[Task]) -> Room:
        room = self.free.copy()
        for task in tasks:
            devices = task.devices_on(self) if self in task.machines() else ()
            room.add(task.shape.need, devices, 1)
        return room

    def part_to_free(self, need: Need) -> float:
        """How much of what is in use must end to make room, by the scarcest resource."""
        free, usable = self.free, self.usable
        gap = _part(need.whole, free.whole, usable.whole)
        gap = max(gap, _part(need.per_device, free.largest, usable.largest))
        for row in range(len(need.amounts)):
            gap = max(gap, _part(need.amounts[row], free.amounts[row], usable.amounts[row]))
        return gap

    def alone(self) -> Spot:
        if self.spot is None:
            self.spot = Spot([self])
        return self.spot

    def add_running(self, task: Task) -> None:
        task.place = len(self.running)
        self.running = append(self.running, task)
        if self.outlook is not None:
            self.outlook.add(task)
        if task.deadline < math.inf:
            self.by_deadline.insert(self._place_by_deadline(task), task)

    def remove_running(self, task: Task) -> None:
        place = task.place if task.shape.need.nodes == 1 else 0
        while self.running[place] is not task:
            place += 1
        self.running, last = pop(self.running)
        if last is not task:
            self.running[place], last.place = last, place
        if not len(self.running):
            self.outlook = None
        elif self.outlook is not None:
            self.outlook.remove(task)
        if task.deadline < math.inf:
            self.by_deadline.pop(self._place_by_deadline(task))

    def _place_by_deadline(self, task: Task) -> i64:
        low: i64 = 0
        high: i64 = len(self.by_deadline)
        while low < high:
            middle = (low + high) >> 1
            if _ends_before(self.by_deadline[middle], task):
                low = middle + 1
            else:
                high = middle
        return low

    def forecast(self, need: Need, earliest: Seconds) -> tuple[Seconds, Room]:
        """The first time from `earliest` on when time limits leave room, and the room then."""
        time, room = self._room_by_deadlines(need, earliest)
        if self.windows is None or (clear := first_clear(self.windows, need, time)) == time:
            return time, room
        return self._room_by_deadlines(need, clear)

    def _room_by_deadlines(self, need: Need, earliest: Seconds) -> tuple[Seconds, Room]:
        room, time = self.free.copy(), earliest
        for task in self.by_deadline:
            if task.deadline > time:
                if room.fits(need):
                    break
                time = task.deadline
            room.add(task.shape.need, task.devices_on(self), 1)
        return (time if room.fits(need) else math.inf), room

    def expect(
        self, need: Need, earliest: Seconds, latest: Seconds, now: Seconds
    ) -> tuple[Seconds, Room]:
        """Like `forecast`, but by estimates, and looking no further than `latest`."""
        outlook = self._current_outlook(now)
        room, time = self.free.copy(), earliest
        for place, task in enumerate(outlook.tasks):
            if outlook.ends[place] > time:
                if outlook.ends[place] > latest or room.fits(need):
                    break
                time = outlook.ends[place]
            room.add(task.shape.need, task.devices_on(self), 1)
        if self.windows is not None and (clear := first_clear(self.windows, need, time)) > time:
            time = clear if clear <= latest else math.inf
        return (time if room.fits(need) else math.inf), room

    def room_by_limits(self, time: Seconds) -> Room:
        if not self.by_deadline or self.by_deadline[0].deadline > time:
            return self.free
        room = self.free.copy()
        for task in self.by_deadline:
            if task.deadline > time:
                break
            room.add(task.shape.need, task.devices_on(self), 1)
        return room

    def room_by_estimates(self, time: Seconds, now: Seconds) -> Room:
        outlook, room = self._current_outlook(now), self.free.copy()
        for place, task in enumerate(outlook.tasks):
            if outlook.ends[place] > time:
                break
            room.add(task.shape.need, task.devices_on(self), 1)
        return room

    def _current_outlook(self, now: Seconds) -> Outlook:
        outlook = self.outlook
        if outlook is None:
            outlook = self.outlook = Outlook(now)
            for task in self.running:
                outlook.add(task)
        outlook.catch_up(now)
        return outlook

    def is_blocked_since(self, need: Need, time: Seconds) -> bool:
        """Whether the tasks that had started by `time` are alone enough to block the need."""
        room = self.free.copy()
        for task in self.running:
            if task.started > time:
                room.add(task.shape.need, task.devices_on(self), 1)
        return not room.fits(need)

    def set_outside(self, amounts: Amounts, devices: Devices) -> None:
        """Set what outside work uses. Its GPUs count only as devices, which a task may share."""
        before, usable, free = self.usable, self.capacity.copy(), self.free
        for row, amount in enumerate(amounts):
            usable.amounts[row] = max(usable.amounts[row] - amount, 0)
            free.amounts[row] += usable.amounts[row] - before.amounts[row]
        for device in range(len(usable.devices)):
            if device in devices:
                usable.devices[device] = 0
            free.devices[device] += usable.devices[device] - before.devices[device]
        usable.count_devices()
        free.count_devices()
        self.usable = usable

    def outside(self) -> tuple[Amounts, Devices]:
        whole, usable = self.capacity, self.usable
        amounts = [whole.amounts[row] - usable.amounts[row] for row in range(len(whole.amounts))]
        return tuple(amounts), tuple([n for n, free in enumerate(usable.devices) if not free])


def promised_start(machines: list[MachineState], need: Need, now: Seconds) -> Seconds:
    """When time limits leave room on all the machines, or infinity if they do not tell."""
    return max([now] + [machine.forecast(need, now)[0] for machine in machines])


def expected_start(
    machines: list[MachineState], need: Need, latest: Seconds, now: Seconds
) -> Seconds:
    """When estimates leave room on all the machines, or infinity if that is after `latest`."""
    return max([now] + [machine.expect(need, now, latest, now)[0] for machine in machines])


def _part(asked: i64, free: i64, usable: i64) -> float:
    return float(asked - free) / float(usable - free) if asked > free else 0.0


def _ends_before(one: Task, other: Task) -> bool:
    if one.deadline == other.deadline:
        return one.turn < other.turn
    return one.deadline < other.deadline
