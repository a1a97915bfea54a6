"""The JSON of a search, which answers a tool that follows many jobs in one request."""

from dataclasses import dataclass, field

from evenhand.protocol.messages import Job
from evenhand.protocol.steps import Step


@dataclass(frozen=True)
class Search:
    """The tasks to find. An empty list does not filter."""

    ids: list[str] = field(default_factory=list)
    """Those that name no job are passed over."""
    users: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    mine: bool = False
    since: float | None = None
    """Also the tasks that ended then or later."""
    apart: bool = False
    """Give each task its own match. By default, an array's unstarted tasks share one."""
    with_steps: bool = False
    with_forecasts: bool = False
    cursor: int = 0


@dataclass(frozen=True)
class Match:
    """A task that was found. Of another's job, the folder, files, labels and steps are left out."""

    job: Job
    positions: str | None
    """Of the tasks that it stands for, such as `2-9,12`."""
    at_once: int | None
    requeue: bool
    waits_for: dict[str, str]
    """Up to 100 ids, each with `success`, `failure` or `end`."""
    folder: str | None = None
    input: str | None = None
    output: str | None = None
    error: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    """The last 1,000 of its latest attempt."""


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    next: int | None
    """Give it as `cursor` for the next page."""
