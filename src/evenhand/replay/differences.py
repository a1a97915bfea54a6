"""Who gains and who loses between two replays of one workload."""

from dataclasses import dataclass

from evenhand.model.units import Seconds
from evenhand.replay.metrics import Summary


@dataclass(frozen=True)
class WaitChange:
    user: str
    tasks: int
    before: Seconds
    after: Seconds

    @property
    def gain(self) -> Seconds:
        return self.before - self.after


def wait_changes(first: Summary, other: Summary) -> list[WaitChange]:
    """Each user's mean wait in both, largest gain first, for those who finished a task in both."""
    before = {user.user: user.wait.mean for user in first.users if user.finished}
    changes = (
        WaitChange(user.user, user.finished, before[user.user], user.wait.mean)
        for user in other.users
        if user.finished and user.user in before
    )
    return sorted(changes, key=lambda change: -change.gain)
