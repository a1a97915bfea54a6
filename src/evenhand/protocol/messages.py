"""The JSON of the routes about jobs. Plain dataclasses, so that a client starts quickly.

Times are seconds since 1970, and memory is in bytes.
"""

from dataclasses import dataclass, field
from typing import Literal

from evenhand.model.explanation import Explanation, Forecast
from evenhand.model.guests import Guest
from evenhand.model.signals import Forewarning, Recipients
from evenhand.protocol.steps import Step
from evenhand.protocol.terms import LONGEST_POLL, Occasion, RequeueCause, State

Stream = Literal["stdout", "stderr"]
LogStatus = Literal["open", "superseded", "complete"]
"""After `superseded`, the output goes on in the log of the next attempt."""

Event = Literal[
    "submit", "submit_held", "queue", "hold", "release", "start", "move", "settle", "evict",
    "abort", "cancel", "stop", "requeue", "succeed", "fail", "ask_requeue", "retry", "block",
    "update", "signal",
]  # fmt: skip

LOG_STATUS_HEADER = "evenhand-log-status"
LOG_ATTEMPT_HEADER = "evenhand-log-attempt"


@dataclass(frozen=True)
class Refusal:
    error: str


@dataclass(frozen=True)
class Submission:
    command: list[str]
    folder: str
    environment: dict[str, str] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=lambda: {"cpu": 1.0})
    gpu_models: list[str] = field(default_factory=list)
    time_limit: float | None = None
    nodes: int = 1
    name: str | None = None
    user: str | None = None
    """Who is charged, if not the caller."""
    team: str | None = None
    """By default, the first team that lists the user."""
    array: str | None = None
    """As in Slurm: `0-99`, `1,5,9`, or `0-99:2%4` for every second one, four at a time."""
    after: list[str] = field(default_factory=list)
    """Jobs that must succeed first."""
    after_any: list[str] = field(default_factory=list)
    """Jobs that must end first."""
    retries: int = 0
    hold: bool = False
    script: str | None = None
    """Run in place of the file that the command's first word names."""
    output: str | None = None
    error: str | None = None
    umask: int = 0o022
    separate_stderr: bool = False
    slurm_variables: bool = False
    guest: Guest | None = None
    """A virtual machine in place of the command."""
    begin: float | None = None
    """The earliest time at which it joins the queue."""
    priority: int = 0
    """Among its user's own jobs, the highest goes first."""
    signal: Forewarning | None = None
    kill_after: float | None = None
    """Between SIGTERM and SIGKILL. By default, as the admin has set."""
    requeue: bool = True
    """If false, it is never requeued, and an eviction ends it."""
    requeue_on: list[RequeueCause] = field(default_factory=list)
    first_node_only: bool = False
    """The command runs on the first machine alone, and starts steps on the others."""
    stdin: Literal["pipe", "terminal"] | None = None
    """What a client feeds, through the channel of step 0."""
    window: list[int] = field(default_factory=lambda: [24, 80])
    rlimits: dict[str, list[int]] = field(default_factory=dict)
    """Soft and hard values by name, such as `STACK`. -1 is unlimited."""
    partitions: list[str] = field(default_factory=list)
    """It may run in any of them. By default, in the default ones."""
    constraint: str = ""
    """On the machines' features, such as `nvlink&(a100|h100)`."""
    only_on: str = ""
    """A list of machines, such as `gpu[1-4],big`."""
    not_on: str = ""
    exclusive: bool = False
    preemptible: bool = False
    has_default_cpu: bool = False
    """No CPUs were asked for, so the admin's `cpu_per_gpu` may set them."""
    notify: list[Occasion] = field(default_factory=list)
    """When to send mail."""
    mail_to: str | None = None
    after_failure: list[str] = field(default_factory=list)
    """Jobs that must end first, and not succeed."""
    singleton: bool = False
    """It waits for the end of its account's earlier jobs of the same name."""
    input: str | None = None
    """A file for its standard input."""
    append: bool = False
    """Append to its output files, instead of truncating them."""
    labels: dict[str, str] = field(default_factory=dict)
    """Free-form text. With `slurm_variables`, those that start with `SLURM_` are variables too."""
    as_slurm: bool = False
    """From `sbatch` or its like: it gets no PyTorch variables, and no constraint is ignored."""


@dataclass(frozen=True)
class Accepted:
    id: str
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """All are stored, or none. In `after` and `after_any`, `#0` names the first of them."""

    jobs: list[Submission]
    environment: dict[str, str] = field(default_factory=dict)
    """For every job, beneath its own."""


@dataclass(frozen=True)
class BatchAccepted:
    ids: list[str]
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """A job, or one task of an array. Of another's job, the command and files are left out."""

    id: str
    name: str
    user: str
    account: str
    team: str | None
    state: State
    command: list[str]
    resources: dict[str, float]
    gpu_models: list[str]
    time_limit: float | None
    nodes: int
    machines: list[str]
    devices: list[list[int]]
    """The GPUs that it has on each machine."""
    attempt: int
    """How many times it has been started."""
    retries: int
    submitted: float
    started: float | None
    ended: float | None
    exit_code: int | None
    reason: str | None
    detail: str | None
    cpu_seconds: float | None
    peak_memory: float | None
    forecast: Forecast | None = field(default=None, compare=False)
    """Only while it waits in line."""
    task_number: int = 0
    """An integer that no other task has, and that serves as its id. A plain job's is its id."""
    command_is_cut: bool = False
    """An overview, or an admin's listing, has only the start of many very long commands."""
    priority: int = 0
    begin: float | None = None
    """Only until that time has come."""
    has_terminal: bool = False
    output_from: int = 0
    """The first attempt whose log is part of its output. A requeue continues that output."""
    partitions: list[str] = field(default_factory=list)
    constraint: str = ""
    only_on: str = ""
    not_on: str = ""
    exclusive: bool = False
    preemptible: bool = False
    is_first: bool = False
    """An admin has put it at the head of the queue."""


@dataclass(frozen=True)
class TaskGroup:
    """The tasks of an array that are in one state for one reason."""

    tasks: int
    first: str
    state: State
    reason: str | None
    exit_code: int | None


@dataclass(frozen=True)
class Attempt:
    attempt: int
    machines: list[str]
    started: float
    ended: float | None
    exit_code: int | None
    reason: str | None


@dataclass(frozen=True)
class Transition:
    time: float
    event: Event
    tasks: int
    state: State
    reason: str | None
    by: str | None
    """The account that caused it. None means the server."""
    note: str | None


@dataclass(frozen=True)
class Story:
    """A job's history.

    For an array, `job` is a representative task, and the transitions are those that people caused.
    """

    id: str
    job: Job
    groups: list[TaskGroup]
    """Empty unless it is an array."""
    waits_for: list[str]
    attempts: list[Attempt]
    transitions: list[Transition]
    steps: list[Step] = field(default_factory=list)
    """The last 1,000."""


@dataclass(frozen=True)
class JobFilter:
    all: bool = False
    """Finished jobs too. A finished `state`, or an `id`, implies it."""
    id: str | None = None
    state: State | None = None
    user: str | None = None
    team: str | None = None
    name: str | None = None
    """May hold `*` and `?`."""
    machine: str | None = None
    mine: bool = False


@dataclass(frozen=True)
class Page:
    jobs: list[Job]
    next: int | None
    """Give it as `cursor` for the next page."""


@dataclass(frozen=True)
class Overview:
    """The running jobs, then the waiting ones. An array's waiting tasks in one phase are one."""

    jobs: list[Job]
    alike: dict[str, int]
    """For a task that stands for several, how many."""
    more: bool


@dataclass(frozen=True)
class Selection:
    ids: list[str] | None = None
    """`7_[2-5]` is a range. None means all of the caller's unfinished jobs, or those of `user`."""
    user: str | None = None
    name: str | None = None
    """May hold `*` and `?`."""
    state: Literal["waiting", "held", "running"] | None = None
    attempt: int | None = None
    """Only tasks that are in this attempt."""


@dataclass(frozen=True)
class Edit:
    """Changes to a job. What is None stays as it is. Zero removes a resource, a limit or a time."""

    resources: dict[str, float] | None = None
    gpu_models: list[str] | None = None
    time_limit: float | None = None
    nodes: int | None = None
    priority: int | None = None
    name: str | None = None
    after: list[str] | None = None
    after_any: list[str] | None = None
    """If this, `after` or `after_failure` is given, they replace all of the job's dependencies."""
    at_once: int | None = None
    begin: float | None = None
    partitions: list[str] | None = None
    constraint: str | None = None
    only_on: str | None = None
    not_on: str | None = None
    first: bool | None = None
    """For admins: before everyone's jobs."""
    after_failure: list[str] | None = None


@dataclass(frozen=True)
class SignalRequest:
    signal: str
    to: Recipients = "handlers"
    step: int | None = None


@dataclass(frozen=True)
class Changed:
    ids: list[str]
    ending: list[str]
    """Those whose processes are not yet gone."""
    unchanged: list[str]
    """The ids given that had no task in a state to change."""


@dataclass(frozen=True)
class WaitRequest:
    ids: list[str] | None = None
    """None means all of the caller's jobs."""
    timeout: float = LONGEST_POLL
    until: Literal["ended", "started"] = "ended"


@dataclass(frozen=True)
class WaitReply:
    finished: bool
    pending: list[str] = field(default_factory=list)
    """After a timeout, the ids that may still be pending. The others are certainly not."""


@dataclass(frozen=True)
class WhyReply:
    job: Job
    why: Explanation | None
    """None unless the job is waiting in line."""
    groups: list[TaskGroup] = field(default_factory=list)
    """Of an array that has no task waiting."""
