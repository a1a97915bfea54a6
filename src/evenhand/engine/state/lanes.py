"""One user's waiting tasks: a lane for each shape, in a tree that finds the earliest that fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, extend, pop, vec
from mypy_extensions import i64

from evenhand.engine.state.openings import Openings
from evenhand.engine.state.room import Need
from evenhand.engine.state.shapes import Shape
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds

if TYPE_CHECKING:
    from evenhand.engine.state.quotas import Quota
    from evenhand.engine.state.users import User

_LEAF_SIZE: Final = 8
_BEFORE_ALL: Final = -(1 << 61)


@final
class Lane:
    """One user's waiting tasks of one shape, by rank. A cycle looks only at the first."""

    def __init__(self, user: User, shape: Shape) -> None:
        self.user = user
        self.shape = shape
        self.need = shape.need
        # Copied from its first task.
        self.turn: i64 = 0
        self.rank: i64 = 0
        self.paused_by: Quota | None = None
        # A cache for `is_starving`: the running task that last showed the lane to be moving.
        self.predecessor: Task | None = None
        self._tasks = vec[Task]()
        # The tasks before this index have left, and are dropped in batches.
        self._head: i64 = 0

    def size(self) -> i64:
        return len(self._tasks) - self._head

    def is_in_line(self) -> bool:
        return self.size() > 0 and self.paused_by is None

    def first(self) -> Task:
        return self._tasks[self._head]

    def after(self, task: Task) -> Task | None:
        place = self.count_before(task.rank) + 1
        return self._tasks[self._head + place] if place < self.size() else None

    def tasks(self, most: int) -> list[Task]:
        return list(self._tasks[self._head : self._head + most])

    def add(self, task: Task) -> None:
        if not self.size() or self._tasks[-1].rank < task.rank:
            self._tasks = append(self._tasks, task)
        else:
            self._insert(task)
        self.turn, self.rank = self.first().turn, self.first().rank

    def remove(self, task: Task) -> None:
        if self.first() is task:
            self._head += 1
        else:
            self._tasks, _ = pop(self._tasks, self._head + self.count_before(task.rank))
        if not self.size():
            return
        if self._head > self.size() + _LEAF_SIZE:
            self._tasks, self._head = self._tasks[self._head :], 0
        self.turn, self.rank = self.first().turn, self.first().rank

    def _insert(self, task: Task) -> None:
        """Insert by rank. It shifts the earlier tasks, since a requeued one belongs near them."""
        before = self.count_before(task.rank)
        if not self._head:
            self._head = 1 + self.size() // 2
            self._tasks = extend(vec[Task]([task] * self._head), self._tasks)
        self._head -= 1
        for place in range(self._head, self._head + before):
            self._tasks[place] = self._tasks[place + 1]
        self._tasks[self._head + before] = task

    def count_before(self, rank: i64) -> i64:
        low = self._head
        high: i64 = len(self._tasks)
        while low < high:
            middle = (low + high) >> 1
            if self._tasks[middle].rank < rank:
                low = middle + 1
            else:
                high = middle
        return low - self._head


class LaneTest:
    """What a search of lanes looks for."""

    def may_accept(self, floor: Need, first: Task) -> bool:
        """Whether to search lanes that need at least `floor` and are no earlier than `first`."""
        raise NotImplementedError

    def accepts(self, lane: Lane) -> bool:
        """The full test, for a lane that `may_accept` has passed."""
        raise NotImplementedError


@final
class LaneTree:
    """A k-d tree of lanes by what they need.

    A node's `floor` needs no more than any lane below it. Where that does not fit, a search skips
    them all, so that a cycle costs little more with a shape for each task than with a few.
    """

    def __init__(self, rows: i64) -> None:
        self.floor = Need(vec[i64]([0] * rows))
        self.first: Lane | None = None
        self.size: i64 = 0
        self.lanes = vec[Lane]()
        self.low: LaneTree | None = None
        self.high: LaneTree | None = None
        self._axis: i64 = -1
        self._cut = 0.0
        self._changes: i64 = 0

    def add(self, lane: Lane) -> None:
        child = self._child_for(lane)
        if child is None:
            self.lanes = append(self.lanes, lane)
        else:
            child.add(lane)
        if self.first is None:
            self.floor.become(lane.need)
        else:
            self.floor.lower_to(lane.need)
        self.first = _earlier(self.first, lane)
        self._resize(1)

    def remove(self, lane: Lane) -> None:
        child = self._child_for(lane)
        if child is None:
            self._drop(lane)
        else:
            child.remove(lane)
        self._find_floor()
        self._find_first()
        self._resize(-1)

    def reorder(self, lane: Lane) -> None:
        """Update the tree after the lane's rank has changed."""
        child = self._child_for(lane)
        if child is not None:
            child.reorder(lane)
        self._find_first()

    def earliest(
        self, openings: Openings, now: Seconds, longest: Seconds, best: Lane | None
    ) -> Lane | None:
        """The earliest lane that fits with a time limit up to `longest`, if it precedes `best`."""
        first, low, high = self.first, self.low, self.high
        if first is None or (best is not None and best.rank <= first.rank):
            return best
        if self.floor.time_limit > longest or not openings.take(self.floor, now):
            return best
        if low is not None and high is not None:
            if high.first is first:
                low, high = high, low
            return high.earliest(openings, now, longest, low.earliest(openings, now, longest, best))
        for lane in self.lanes:
            is_better = (best is None or lane.rank < best.rank) and lane.need.time_limit <= longest
            if is_better and openings.take(lane.need, now):
                best = lane
        return best

    def earliest_accepted(self, test: LaneTest, most: i64, best: Lane | None) -> Lane | None:
        """The earliest lane that passes the test, if it precedes `best`.

        Only the first `most` that it may accept are tried, so a backlog costs no more than a few.
        """
        after: i64 = _BEFORE_ALL
        for _ in range(most):
            lane = self._earliest_after(after, test, best)
            if lane is None or lane is best or test.accepts(lane):
                return lane
            after = lane.rank
        return best

    def collect_earliest(self, test: LaneTest, most: i64, found: list[Lane]) -> None:
        """Add the first `most` lanes that the test may accept."""
        after: i64 = _BEFORE_ALL
        for _ in range(most):
            lane = self._earliest_after(after, test, None)
            if lane is None:
                return
            found.append(lane)
            after = lane.rank

    def _earliest_after(self, rank: i64, test: LaneTest, best: Lane | None) -> Lane | None:
        first, low, high = self.first, self.low, self.high
        if first is None or (best is not None and best.rank <= first.rank):
            return best
        if not test.may_accept(self.floor, first.first()):
            return best
        if low is not None and high is not None:
            if high.first is first:
                low, high = high, low
            return high._earliest_after(rank, test, low._earliest_after(rank, test, best))
        for lane in self.lanes:
            is_earlier = lane.rank > rank and (best is None or lane.rank < best.rank)
            if is_earlier and test.may_accept(lane.need, lane.first()):
                best = lane
        return best

    def any_fits(self, openings: Openings, now: Seconds) -> bool:
        if not self.size or not openings.take(self.floor, now):
            return False
        if self.low is not None and self.high is not None:
            return self.low.any_fits(openings, now) or self.high.any_fits(openings, now)
        return any(openings.take(lane.need, now) for lane in self.lanes)

    def shortest(self, openings: Openings, now: Seconds, best: Seconds) -> Seconds:
        """The least time limit of a lane that fits, if it is below `best`."""
        low, high = self.low, self.high
        if not self.size or self.floor.time_limit >= best or not openings.take(self.floor, now):
            return best
        if low is not None and high is not None:
            if high.floor.time_limit < low.floor.time_limit:
                low, high = high, low
            return high.shortest(openings, now, low.shortest(openings, now, best))
        for lane in self.lanes:
            if lane.need.time_limit < best and openings.take(lane.need, now):
                best = lane.need.time_limit
        return best

    def all_lanes(self) -> list[Lane]:
        if self.low is None or self.high is None:
            return list(self.lanes)
        return self.low.all_lanes() + self.high.all_lanes()

    def _child_for(self, lane: Lane) -> LaneTree | None:
        if self.low is None:
            return None
        return self.low if _coordinate(lane.need, self._axis) <= self._cut else self.high

    def _drop(self, lane: Lane) -> None:
        index: i64 = 0
        while self.lanes[index] is not lane:
            index += 1
        self.lanes, _ = pop(self.lanes, index)

    def _find_first(self) -> None:
        first: Lane | None = None
        if self.low is not None and self.high is not None:
            first = _earlier(self.low.first, self.high.first)
        for lane in self.lanes:
            first = _earlier(first, lane)
        self.first = first

    def _find_floor(self) -> None:
        low, high = self.low, self.high
        if low is not None and high is not None:
            self.floor.become(low.floor if low.size else high.floor)
            if high.size:
                self.floor.lower_to(high.floor)
        elif len(self.lanes):
            self.floor.become(self.lanes[0].need)
            for lane in self.lanes:
                self.floor.lower_to(lane.need)

    def _resize(self, change: i64) -> None:
        """Count a change, and rebuild a lopsided node once enough changes have paid for that."""
        size = self.size = self.size + change
        self._changes += 1
        if self.low is None:
            is_poor = size > _LEAF_SIZE
        else:
            is_poor = 2 * size <= _LEAF_SIZE or not size < 5 * self.low.size < 4 * size
        if is_poor and 3 * self._changes > size:
            self._build(self.all_lanes(), self._axis)

    def _build(self, lanes: list[Lane], last_axis: i64) -> None:
        self.lanes, self.low, self.high = vec[Lane](lanes), None, None
        self.size, self._changes = len(lanes), 0
        if len(lanes) > _LEAF_SIZE and self._choose_cut(lanes, last_axis):
            rows, axis, cut = len(self.floor.amounts), self._axis, self._cut
            self.lanes, self.low, self.high = vec[Lane](), LaneTree(rows), LaneTree(rows)
            self.low._build([each for each in lanes if _coordinate(each.need, axis) <= cut], axis)
            self.high._build([each for each in lanes if _coordinate(each.need, axis) > cut], axis)
        self._find_floor()
        self._find_first()

    def _choose_cut(self, lanes: list[Lane], last_axis: i64) -> bool:
        """Choose a split near the median of the next axis along which the lanes differ.

        The time limit is the last resort, since it matters only on reserved machines.
        """
        axes = len(self.floor.amounts) + 2
        for step in range(1, axes + 2):
            axis = (last_axis + step) % axes if step <= axes else axes
            values = sorted([_coordinate(lane.need, axis) for lane in lanes])
            if values[0] < values[-1]:
                middle = (len(values) - 1) // 2
                while values[middle] == values[-1]:
                    middle -= 1
                self._axis, self._cut = axis, values[middle]
                return True
        return False


def _coordinate(need: Need, axis: i64) -> float:
    rows = len(need.amounts)
    if axis < rows:
        return float(need.amounts[axis])
    if axis == rows:
        return float(need.nodes)
    return float(need.classes) if axis == rows + 1 else need.time_limit


def _earlier(one: Lane | None, other: Lane | None) -> Lane | None:
    return other if one is None or (other is not None and other.rank < one.rank) else one
