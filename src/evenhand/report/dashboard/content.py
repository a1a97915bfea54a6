"""What the server gathers for the pages. It loads quickly."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evenhand.protocol.messages import Job

RELAY_HEADER = "evenhand-dashboard"
"""`read` or `write`, from `evenhand dashboard`. It only decides whether buttons are shown."""
TOOK_HEADER = "evenhand-milliseconds"
"""What a page cost, by which it paces its refreshes."""
ROWS = 50

Listed = Literal["active", "running", "waiting", "ended", "failed", "all"]
Sort = Literal["", "id", "name", "user", "size", "start"]
Span = Literal["10m", "1h", "6h", "24h", "7d"]
Period = Literal["1h", "24h", "7d", "30d"]


@dataclass(frozen=True)
class JobsAsked:
    state: Listed = "active"
    user: str = ""
    team: str = ""
    machine: str = ""
    search: str = ""
    sort: Sort = ""
    descending: bool = False


class Total(NamedTuple):
    number: int
    is_at_least: bool = False

    def __str__(self) -> str:
        return f"{self.number:,}{'+' * self.is_at_least}"


@dataclass(frozen=True)
class JobRow:
    id: str
    job: Job
    """Of an array, its most telling task."""
    ended: float | None
    positions: str = ""
    tasks: dict[str, Total] = field(default_factory=dict)
    """Of an array, by state. Those that are done are not counted."""


class Reserved(NamedTuple):
    job: Job
    machine: str
    start: float | None
    amounts: dict[str, float]
    devices: list[int]


class Stay(NamedTuple):
    """A time on a machine."""

    kind: Literal["ran", "running", "expected", "reserved"]
    machine: str
    id: str
    name: str
    user: str
    start: float
    end: float | None
    """None where nothing tells."""
    outcome: str = ""
    likely_end: float | None = None
    """Of a running task, which may be before its limit."""
