"""Waiting tasks, in one lane for each user and shape.

Tasks in a lane are interchangeable, so only its first can be next. A pass looks at the shapes that
wait, and then at the lanes of those that fit: never at tasks, and never at empty lanes.
"""

from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable, Collection
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import LANE, NONE, SHAPE, Records, with_room
from evenhand.engine.machines import Machines
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.arrays import Ints
from evenhand.model.units import Seconds

_TURN = attrgetter("turn")


class Queue:
    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self.size = 0
        self.lanes: Records = np.zeros(1, LANE)
        self.heads: Ints = np.zeros(1, np.int64)
        """Each contending user's lane, as left by the last call that counted them."""
        self.head_users: Ints = self.heads.copy()
        self.head_turns: Ints = self.heads.copy()
        self.waiting_users: dict[int, int] = {}
        """The number of lanes that each has in line."""
        self._paused: set[int] = set()
        self._machines = machines
        self._shapes = shapes
        self._shape_records: Records = np.zeros(0, SHAPE)
        self._waiting: Ints = np.zeros(0, np.int64)
        self._listed = self._open = 0
        self.any_untried = False
        """Whether any shape may fit on a machine that was not freed since the last pass."""
        self._seats: Ints = np.zeros(1, np.int64)
        self._lane_of: dict[tuple[int, int], int] = {}
        self._tasks: list[deque[Task]] = []
        self._previous: list[int] = []
        self._view_fields()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._view_fields()

    def add(self, task: Task) -> None:
        lane = self._lane_of.get((task.user, task.shape))
        if lane is None:
            lane = self._new_lane(task.user, task.shape)
        tasks = self._tasks[lane]
        self.size += 1
        if not tasks:
            tasks.append(task)
            self._turns[lane] = task.turn
            if lane not in self._paused:
                self._link(lane, task)
        elif task.turn > tasks[-1].turn:
            tasks.append(task)
        else:
            insort(tasks, task, key=_TURN)
            self._turns[lane] = tasks[0].turn

    def remove(self, task: Task) -> None:
        lane = self._lane_of[task.user, task.shape]
        tasks = self._tasks[lane]
        if tasks[0] is task:
            tasks.popleft()
        else:
            del tasks[bisect_left(tasks, task.turn, key=_TURN)]
        self.size -= 1
        if tasks:
            self._turns[lane] = tasks[0].turn
        elif lane not in self._paused:
            self._unlink(lane, task)

    def pause(self, task: Task) -> int | None:
        """Hide the task's lane from passes, and return it unless it was hidden already."""
        lane = self._lane_of[task.user, task.shape]
        if lane in self._paused:
            return None
        self._paused.add(lane)
        self._unlink(lane, task)
        return lane

    def is_paused(self, task: Task) -> bool:
        return self._lane_of[task.user, task.shape] in self._paused

    def resume(self, lane: int) -> None:
        self._paused.remove(lane)
        if self._tasks[lane]:
            self._link(lane, self.first(lane))

    def first(self, lane: int) -> Task:
        return self._tasks[lane][0]

    def counts(self) -> Counter[int]:
        """Of each user's tasks."""
        counts = Counter[int]()
        for tasks in filter(None, self._tasks):
            counts[tasks[0].user] += len(tasks)
        return counts

    def own_ahead(self, task: Task) -> int:
        own = (tasks for tasks in self._tasks if tasks and tasks[0].user == task.user)
        return sum(bisect_left(tasks, task.turn, key=_TURN) for tasks in own)

    def shortened(self, depth: Callable[[int], int], kept: Task) -> dict[str, Any]:
        """The state to replace in a copy that has only `kept` and each lane's first few tasks."""
        lanes = [deque(islice(each, depth(each[0].shape) if each else 0)) for each in self._tasks]
        own = lanes[self._lane_of[kept.user, kept.shape]]
        if kept.turn > own[-1].turn:
            own.append(kept)
        return {"_tasks": lanes, "size": sum(map(len, lanes))}

    def begin_pass(self) -> None:
        self._open = self._listed

    def any_fits(self, now: Seconds, must_fit: bool = True) -> bool:
        machines, shapes = self._machines, self._shapes
        if not self._open or (must_fit and not (machines.freed_count or self.any_untried)):
            return False
        self._open, self._listed = kernels.open_shapes(
            self._shape_records,
            self._waiting,
            self._open,
            self._listed,
            shapes.need,
            shapes.terms,
            machines.free,
            machines.spare,
            machines.sites,
            now,
            len(machines.names),
            machines.freed,
            machines.freed_count,
            must_fit,
        )
        self.any_untried = self._open > 0
        return self.any_untried

    def contenders(self, now: Seconds, must_fit: bool) -> int:
        """Fill `heads` with each user's earliest task (that fits), and count the users."""
        return self._fill_heads(self._open) if self.any_fits(now, must_fit) else 0

    def shortest_contenders(self) -> int:
        """The same again, among only the tasks that have the shortest time limit."""
        return self._fill_heads(
            kernels.shortest_first(self._waiting, self._open, self._shapes.terms)
        )

    def everyone(self, but: Collection[int]) -> int:
        """Fill `heads` with the earliest task of each other user, and count the users."""
        left_out = [user for user in but if user < len(self._seats)]
        for user in left_out:
            self._seats[user] = NONE
        count = self._fill_heads(self._listed)
        for user in left_out:
            self._seats[user] = 0
        return count

    def is_blocked(self, shape: int) -> bool:
        """As `any_fits` last found it."""
        return self._blocked.item(shape)  # type: ignore[no-any-return]

    def may_fit_anywhere(self, shape: int) -> bool:
        """Otherwise only the machines that were freed need be tried."""
        return self._anywhere.item(shape)  # type: ignore[no-any-return]

    def _fill_heads(self, shapes: int) -> int:
        return kernels.first_lanes(
            self._shape_records,
            self._waiting,
            shapes,
            self.lanes,
            self._seats,
            self.heads,
            self.head_users,
            self.head_turns,
        )

    def _new_lane(self, user: int, shape: int) -> int:
        lane = self._lane_of[user, shape] = len(self._tasks)
        self._tasks.append(deque())
        self._previous.append(NONE)
        self.lanes = with_room(self.lanes, lane)
        self.lanes[lane] = (user, shape, 0, NONE)
        self.heads = with_room(self.heads, user)
        self.head_users = with_room(self.head_users, user)
        self.head_turns = with_room(self.head_turns, user)
        self._seats = with_room(self._seats, user)
        known = len(self._shape_records)
        self._shape_records = with_room(self._shape_records, shape)
        self._shape_records["first_lane"][known:] = NONE
        self._waiting = with_room(self._waiting, shape)
        self._view_fields()
        return lane

    def _view_fields(self) -> None:
        self._turns, self._next = self.lanes["turn"], self.lanes["next"]
        self._first_lane = self._shape_records["first_lane"]
        self._anywhere = self._shape_records["anywhere"]
        self._blocked = self._shape_records["blocked"]
        self._is_listed = self._shape_records["listed"]

    def _link(self, lane: int, task: Task) -> None:
        shape = task.shape
        self.waiting_users[task.user] = self.waiting_users.get(task.user, 0) + 1
        following = self._next[lane] = self._first_lane.item(shape)
        self._first_lane[shape], self._previous[lane] = lane, NONE
        if following != NONE:
            self._previous[following] = lane
            return
        self._anywhere[shape] = self.any_untried = True
        if not self._is_listed[shape]:
            self._is_listed[shape] = True
            self._waiting[self._listed] = shape
            self._listed += 1

    def _unlink(self, lane: int, task: Task) -> None:
        if lanes := self.waiting_users.pop(task.user) - 1:
            self.waiting_users[task.user] = lanes
        previous, following = self._previous[lane], self._next.item(lane)
        if previous == NONE:
            self._first_lane[task.shape] = following
        else:
            self._next[previous] = following
        if following != NONE:
            self._previous[following] = previous
