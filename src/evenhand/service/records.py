"""What the server keeps of a job.

A job is what was submitted, and a task is one member of its array. An attempt of a task holds an
allocation on one or more machines, and a step is a set of processes inside it. A run is an attempt
on one machine, which is what a back end starts.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from evenhand.backends.contract import Exit
from evenhand.engine.tasks import Where, where_of
from evenhand.model import limits
from evenhand.model.errors import UnknownError
from evenhand.protocol.messages import Job, Submission
from evenhand.protocol.steps import Step
from evenhand.protocol.terms import Occasion, RequeueCause
from evenhand.service.transitions import Cause, Status

# Jobs are numbered from 1 with no gaps, so the integer ids of arrays' tasks lie above them all.
TASK_NUMBERS_FROM = 1_000_000_000


class JobId(NamedTuple):
    number: int
    position: int | None = None
    """None for a plain job, or for the whole of an array."""

    @classmethod
    def parse(cls, text: str) -> "JobId":
        if match := re.fullmatch(r"([0-9]{1,18})(?:_([0-9]{1,18}))?", text.strip()):
            return cls(int(match[1]), int(match[2]) if match[2] else None)
        raise unknown_job(text)

    def __str__(self) -> str:
        return f"{self.number}" if self.position is None else f"{self.number}_{self.position}"


def unknown_job(id: object) -> UnknownError:
    return UnknownError(f"There is no job {str(id)!r:.80}. `evenhand queue --all` lists the ids.")


@dataclass(slots=True)
class JobRecord:
    number: int
    user: str
    team: str | None
    name: str
    command: list[str]
    command_is_cut: bool
    resources: dict[str, float]
    gpu_models: list[str]
    time_limit: float | None
    nodes: int
    retries: int
    at_once: int | None
    files: list[str | None]
    """The patterns for stdout and stderr."""
    submitted: float
    placer: str | None
    """The extension that starts its tasks, one after another, in place of the engine."""
    priority: int
    begin_at: float | None
    kill_after: float
    requeue_on: list[RequeueCause] | None
    """The causes for which it is requeued. None if it refuses every requeue."""
    first_node_only: bool
    has_terminal: bool
    placement: Where
    is_spare: bool
    notify: list[Occasion]
    mail_to: str | None
    folder: str | None
    input: str | None
    labels: dict[str, str]


def placement_of(submission: Submission) -> Where:
    texts = submission.constraint, submission.only_on, submission.not_on
    return where_of([submission.partitions, *texts, submission.exclusive])


class TaskRef(NamedTuple):
    """A task's identity and status: enough to change many at once without loading their jobs."""

    key: int
    """Its row in the store, and its id in the engine."""
    id: JobId
    status: Status
    edited: str | None = None
    """The job's columns that an edit has overridden for this task, as JSON."""


@dataclass(slots=True)
class Task:
    key: int
    id: JobId
    status: Status
    job: JobRecord
    """Its job, with this task's edits applied."""
    edited: str | None
    account: str
    command: list[str]
    resources: dict[str, float]
    depends: bool
    queued: float | None
    attempt: int
    failures: int
    machines: list[str]
    devices: list[list[int]]
    started: float | None
    ended: float | None
    exit_code: int | None
    cause: Cause | None
    detail: str | None
    cpu_seconds: float | None
    peak_memory: float | None
    output_from: int | None

    @property
    def ref(self) -> TaskRef:
        return TaskRef(self.key, self.id, self.status, self.edited)

    @property
    def may_run_elsewhere(self) -> bool:
        """Whether it is rerun if its machine is lost. If so, the lost run must be fenced first."""
        return self.failures < self.job.retries or "lost" in (self.job.requeue_on or ())

    @property
    def task_number(self) -> int:
        return self.id.number if self.id.position is None else TASK_NUMBERS_FROM + self.key

    def public(self) -> Job:
        job = self.job
        return Job(
            id=str(self.id),
            name=job.name,
            user=job.user,
            account=self.account,
            team=job.team,
            state=self.status.state,
            command=self.command,
            resources=self.resources,
            gpu_models=job.gpu_models,
            time_limit=job.time_limit,
            nodes=job.nodes,
            machines=self.machines,
            devices=self.devices,
            attempt=self.attempt,
            retries=job.retries,
            submitted=job.submitted,
            started=self.started,
            ended=self.ended,
            exit_code=self.exit_code,
            reason=self.status.reason(self.cause, self.depends, job.begin_at is not None),
            detail=self.detail,
            cpu_seconds=self.cpu_seconds,
            peak_memory=self.peak_memory,
            task_number=self.task_number,
            command_is_cut=job.command_is_cut and self.command is job.command,
            priority=min(job.priority, limits.MOST_PRIORITY),
            begin=job.begin_at,
            has_terminal=job.has_terminal,
            output_from=self.output_from or self.attempt,
            partitions=list(job.placement.partitions),
            constraint=job.placement.constraint,
            only_on=job.placement.only,
            not_on=job.placement.avoid,
            exclusive=job.placement.is_exclusive,
            preemptible=job.is_spare,
            is_first=job.priority == limits.FIRST,
        )


@dataclass(slots=True)
class Run:
    key: int
    attempt: int
    node: int
    machine: str
    port: int | None
    """Where the members of a gang meet."""
    started: float
    moving_to: str | None = None
    moved: float | None = None
    is_restored: bool = False
    """It may have ended unrecorded, as after a restore, so it is adopted but never started."""
    exit: Exit | None = None

    @property
    def name(self) -> str:
        # With the time in it, a database that was restored or replaced reuses no name.
        # Logs, control groups and guests' disks are found by it, so it can never change.
        return f"{self.key}.{self.attempt}.{self.node}.{int(self.started * 1000):x}"


class Place(NamedTuple):
    """A step's part of one machine. CPUs and GPUs are counted among the job's."""

    node: int
    ranks: int
    cpus: list[int]
    gpus: list[int]


@dataclass(slots=True)
class StepRecord:
    key: int
    attempt: int
    number: int
    name: str
    has_terminal: bool
    places: list[Place]
    port: int | None
    started: float
    ended: float | None = None
    exit_code: int | None = None

    def public(self) -> Step:
        ranks, nodes = sum(each.ranks for each in self.places), [each.node for each in self.places]
        times = self.started, self.ended, self.exit_code
        return Step(self.number, self.attempt, self.name, ranks, nodes, self.has_terminal, *times)
