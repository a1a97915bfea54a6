"""Why a task waits, as data. Amounts are in the user's units, and times on the driver's clock."""

from dataclasses import dataclass, field
from typing import Literal

Cause = Literal[
    "reserved", "busy", "window", "capped", "fits", "down", "too_small", "other_model", "partition",
    "constraint", "not_named", "not_whole",
]  # fmt: skip
Basis = Literal["promise", "estimates", "no_history", "no_machine", "too_far", "spare"]


@dataclass(frozen=True)
class QuotaBlock:
    owner: str
    kind: Literal["max_held", "allowance", "max_running"]
    resource: str
    limit: float
    left: float
    needed: float
    renews: float | None


@dataclass(frozen=True)
class Forecast:
    """When a waiting task should start. The times are None where nothing can be said."""

    basis: Basis
    """Under a `promise`, `latest` is a guarantee. The last four say why there are no times."""
    place: int | None = None
    """In the order in which the waiting tasks are expected to start."""
    earliest: float | None = None
    likely: float | None = None
    latest: float | None = None
    quota: QuotaBlock | None = None
    """The cap or allowance that keeps it from starting now."""


@dataclass(frozen=True)
class Level:
    name: str
    kind: Literal["team", "user"]
    level: float


@dataclass(frozen=True)
class Request:
    resources: dict[str, float]
    time_limit: float | None
    gpu_models: list[str]
    nodes: int


@dataclass(frozen=True)
class Blocker:
    machine: str
    cause: Cause
    free: dict[str, float]
    """What is free of each resource that is short. For GPUs, what one task could get."""
    capacity: dict[str, float]
    reserved_for: str | None
    free_by: float | None
    """When the reserved task can start here, if the running tasks' time limits tell."""
    window: str | None = None
    """The one that the task would overlap here. `free_by` is then its end."""


@dataclass(frozen=True)
class Change:
    request: Request
    machines: list[str]


@dataclass(frozen=True)
class Explanation:
    job: str
    user: str
    request: Request
    time: float
    waited: float
    place: int
    """In the order in which the waiting tasks are expected to start."""
    users_ahead: list[str]
    own_ahead: int
    quota: QuotaBlock | None
    blockers: list[Blocker]
    """The machines that come nearest."""
    other_machines: dict[Cause, int]
    expected_start: float | None
    """When time limits leave room, if the task holds a reservation or is next to make one."""
    change: Change | None
    """The smallest change found that starts the task now, tried on a copy of the engine."""
    boosts: dict[str, float]
    """The factor on the weight of the user, and of each who is ahead, that has bought one."""
    forecast: Forecast | None = None
    levels: list[Level] = field(default_factory=list)
    """Where teams put another user first: the level of that side of the tree, and of this one."""
    kept_by: str | None = None
    """The user or team whose quota has room for the task, but keeps it for one that goes first."""
    preemptible: bool = False
    """It waits until the room is idle, and its place is among spare work."""
    spare_leaves: list[str] = field(default_factory=list)
    """The machines that it has been given, and that spare work is leaving."""
    is_first: bool = False
