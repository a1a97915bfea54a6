"""The JSON of the `/v1` routes. Plain dataclasses, so that a client starts quickly."""

from dataclasses import dataclass, field
from typing import Literal

from evenhand.model.explanation import Explanation

State = Literal["waiting", "running", "done", "failed", "cancelled"]
Stream = Literal["stdout", "stderr"]

UNFINISHED: tuple[State, ...] = ("waiting", "running")

LOG_COMPLETE_HEADER = "evenhand-log-complete"
LONGEST_POLL = 30.0


@dataclass(frozen=True)
class Submission:
    command: list[str]
    folder: str
    environment: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=lambda: {"cpu": 1.0})
    """Memory is in bytes."""
    gpu_models: list[str] = field(default_factory=list)
    time_limit: float | None = None
    name: str | None = None
    user: str | None = None
    """Who is charged, if not the caller."""
    team: str | None = None
    """By default, the first team that lists the user."""
    umask: int = 0o022
    separate_stderr: bool = False


@dataclass(frozen=True)
class Accepted:
    id: str


@dataclass(frozen=True)
class Job:
    """Times are seconds since 1970."""

    id: str
    name: str
    user: str
    team: str | None
    state: State
    command: list[str]
    resources: dict[str, float]
    gpu_models: list[str]
    time_limit: float | None
    machines: list[str]
    devices: list[list[int]]
    """The GPUs that it has on each machine."""
    attempt: int
    """How many times it has been started."""
    submitted: float
    started: float | None
    ended: float | None
    exit_code: int | None
    reason: str | None
    detail: str | None


@dataclass(frozen=True)
class Jobs:
    jobs: list[Job]


@dataclass(frozen=True)
class Selection:
    ids: list[str] | None = None
    """None means all of the caller's unfinished jobs."""


@dataclass(frozen=True)
class WaitRequest(Selection):
    timeout: float = LONGEST_POLL


@dataclass(frozen=True)
class WaitReply:
    finished: bool


@dataclass(frozen=True)
class Share:
    user: str
    team: str | None
    weight: float
    running: int
    waiting: int
    held: dict[str, float]
    counted: dict[str, float]
    """`held`, with GPUs weighted by model if the policy does that."""
    dominant_resource: str | None
    share: float
    """The fraction of the dominant resource that is counted, before dividing by the weight."""
    past_share: float | None
    """The same of the decayed mean, if the policy keeps one."""


@dataclass(frozen=True)
class WhyReply:
    job: Job
    why: Explanation | None
    """None unless the job is waiting in line."""


@dataclass(frozen=True)
class Shares:
    policy: str
    capacity: dict[str, float]
    users: list[Share]


@dataclass(frozen=True)
class Stopped:
    running: int
    """Jobs that carry on without the server."""
    waiting: int
