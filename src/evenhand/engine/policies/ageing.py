"""Tasks that have waited too long to be left to shares alone.

Age buys a user little: one start out of turn in each `patience`, and a drain for work that has
stopped moving. So a long backlog cannot bend the weights or shut a newcomer out.
"""

from evenhand.engine.policies.candidates import Candidates
from evenhand.engine.state.run_times import Size
from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.model.units import Seconds


def is_overdue(state: State, task: Task, now: Seconds) -> bool:
    return now - task.submitted > state.patience


def is_starving(state: State, task: Task, now: Seconds) -> bool:
    """It is overdue, and its user runs no earlier task like it that started within `patience`."""
    if not is_overdue(state, task, now):
        return False
    lane, since = task.user.lanes[task.shape], now - state.patience
    if lane.forerunner is not None and _is_forerunner(lane.forerunner, task, since):
        return False
    for size, alike in task.user.running_by_size.items():
        if _is_at_least_half(size, task.shape.run_size):
            for other in alike:
                if _is_forerunner(other, task, since):
                    lane.forerunner = other
                    return False
    return True


def _is_forerunner(other: Task, task: Task, since: Seconds) -> bool:
    is_recent = other.spot is not None and other.started >= since and other.turn < task.turn
    return is_recent and other.shape.need.shares_machines_with(task.shape.need)


def _is_at_least_half(size: Size, other: Size) -> bool:
    for row, amount in enumerate(size[0]):
        if 2 * amount < other[0][row]:
            return False
    return 2 * size[1] >= other[1]


def jumper(state: State, candidates: Candidates, rival: Task, now: Seconds) -> Task | None:
    """The oldest overdue candidate that may go before `rival`, who is first by shares."""
    oldest: Task | None = None
    for user in candidates.users():
        if now - user.in_line_since <= state.patience:
            continue
        if user is not rival.user and user in state.jumps:
            overtaken, time = state.jumps[user]
            if overtaken == rival.id or now < time + state.patience:
                continue
        lane = candidates.lane_of(user)
        if lane is None or lane.shape.run_size in user.running_by_size:
            continue
        if is_overdue(state, lane.first(), now) and (oldest is None or lane.turn < oldest.turn):
            oldest = lane.first()
    return oldest
