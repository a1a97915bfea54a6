"""Tasks that have waited too long to be left to shares alone.

Only a user's oldest task can be overdue, and only while they run none of its size. So a long
backlog keeps moving, but cannot bend the weights or shut a newcomer out.
"""

from evenhand.engine.state.state import State
from evenhand.engine.state.task import Task
from evenhand.engine.state.users import User
from evenhand.model.units import Seconds


def overdue(state: State, rival: Task, passed: set[User], now: Seconds) -> Task | None:
    """The overdue task that goes before `rival`, who is first by shares. It may be `rival`."""
    oldest: Task | None = None
    for user in state.queue.users:
        task = user.oldest()
        if task is None or now - task.submitted <= state.patience:
            continue
        if oldest is not None and oldest.turn < task.turn:
            continue
        if user not in passed and task.shape.demand.amounts not in user.running_sizes:
            oldest = task
    if oldest is not None and oldest is not rival and oldest.user in state.jumps:
        jumper, time = state.jumps[oldest.user]
        if jumper != oldest.id and rival.submitted <= time:
            # The user's last overdue task has already gone before this rival.
            return None
    return oldest


def record_jump(state: State, task: Task, now: Seconds) -> None:
    if task.user not in state.jumps or state.jumps[task.user][0] != task.id:
        state.jumps[task.user] = task.id, now
