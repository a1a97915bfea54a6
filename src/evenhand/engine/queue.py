"""Waiting tasks, in one lane for each user and shape.

Tasks in a lane are interchangeable, so only its first can be next. A pass looks at the shapes that
wait, and then at the lanes of those that fit: never at tasks, and never at empty lanes.
"""

from bisect import insort
from collections import deque

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.arrays import LANE, NONE, SHAPE, Records, with_room
from evenhand.engine.machines import Machines
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.model.arrays import Ints


class Queue:
    def __init__(self, machines: Machines, shapes: Shapes) -> None:
        self.size = 0
        self.lanes: Records = np.zeros(1, LANE)
        self.heads: Ints = np.zeros(1, np.int64)
        """Each contending user's lane, as left by the last call that counted them."""
        self._machines = machines
        self._shapes = shapes
        self._shape_records: Records = np.zeros(0, SHAPE)
        self._waiting: Ints = np.zeros(0, np.int64)
        self._listed = self._open = 0
        self._seats: Ints = np.zeros(1, np.int64)
        self._lane_of: dict[tuple[int, int], int] = {}
        self._tasks: list[deque[Task]] = []
        self._previous: list[int] = []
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
            self._link(lane, task.shape)
        elif task.turn > tasks[-1].turn:
            tasks.append(task)
        else:
            insort(tasks, task, key=lambda waiting: waiting.turn)
            self._turns[lane] = tasks[0].turn

    def remove(self, task: Task) -> None:
        lane = self._lane_of[task.user, task.shape]
        tasks = self._tasks[lane]
        tasks.remove(task)
        self.size -= 1
        if tasks:
            self._turns[lane] = tasks[0].turn
        else:
            self._unlink(lane, task.shape)

    def first(self, lane: int) -> Task:
        return self._tasks[lane][0]

    def begin_pass(self) -> None:
        self._open = self._listed

    def contenders(self, must_fit: bool) -> int:
        """Fill `heads` with each user's earliest task (that fits), and count the users."""
        machines = self._machines
        self._open, self._listed = kernels.open_shapes(
            self._shape_records,
            self._waiting,
            self._open,
            self._listed,
            self._shapes.need,
            machines.free,
            len(machines.names),
            machines.freed,
            machines.freed_count,
            must_fit,
        )
        if not self._open:
            return 0
        return kernels.first_lanes(
            self._shape_records, self._waiting, self._open, self.lanes, self._seats, self.heads
        )

    def machines_for(self, shape: int) -> tuple[Ints, int]:
        """The only machines where a waiting shape might fit, as an array and its length."""
        machines = self._machines
        if self._anywhere[shape]:
            return machines.everyone, len(machines.names)
        return machines.freed, machines.freed_count

    def _new_lane(self, user: int, shape: int) -> int:
        lane = self._lane_of[user, shape] = len(self._tasks)
        self._tasks.append(deque())
        self._previous.append(NONE)
        self.lanes = with_room(self.lanes, lane)
        self.lanes[lane] = (user, shape, 0, NONE)
        self.heads = with_room(self.heads, user)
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
        self._is_listed = self._shape_records["listed"]

    def _link(self, lane: int, shape: int) -> None:
        following = self._next[lane] = self._first_lane.item(shape)
        self._first_lane[shape], self._previous[lane] = lane, NONE
        if following != NONE:
            self._previous[following] = lane
            return
        self._anywhere[shape] = True
        if not self._is_listed[shape]:
            self._is_listed[shape] = True
            self._waiting[self._listed] = shape
            self._listed += 1

    def _unlink(self, lane: int, shape: int) -> None:
        previous, following = self._previous[lane], self._next.item(lane)
        if previous == NONE:
            self._first_lane[shape] = following
        else:
            self._next[previous] = following
        if following != NONE:
            self._previous[following] = previous
