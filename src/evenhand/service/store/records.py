"""A task as the store holds it."""

import json
import re
import sqlite3
from dataclasses import dataclass
from typing import Literal, NamedTuple

from evenhand.model.errors import UnknownError
from evenhand.model.machines import MEMORY
from evenhand.protocol.market import Stage
from evenhand.protocol.messages import Job, State
from evenhand.service.store.database import storable

Phase = Literal["blocked", "held", "queued", "running", "done", "failed", "cancelled"]
"""The first three are all `waiting` to users. The engine knows the queued and the running."""

WAITING: tuple[Phase, ...] = ("blocked", "held", "queued")

TASK_COLUMNS = """tasks.*, jobs.*, phase = 'blocked' AND EXISTS
    (SELECT 1 FROM dependencies WHERE dependencies.number = tasks.number) AS depends"""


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


class Brief(NamedTuple):
    """Enough to change many tasks at once."""

    key: int
    """What the engine calls it."""
    id: JobId
    phase: Phase


@dataclass(frozen=True, slots=True)
class Task:
    key: int
    id: JobId
    phase: Phase
    failures: int
    queued: float | None
    files: list[str | None]
    """The patterns for stdout and stderr."""
    job: Job
    stage: Stage | None
    """If it is one of a pipeline's, which the market runs and the engine never sees."""

    @property
    def brief(self) -> Brief:
        return Brief(self.key, self.id, self.phase)


def task_of(row: sqlite3.Row) -> Task:
    id, phase = JobId(row["number"], row["position"]), row["phase"]
    state: State = "waiting" if phase in WAITING else phase
    stage = Stage(**json.loads(row["stage"])) if row["stage"] else None
    depends = row["depends"] or stage
    kept_back = {"held": "held", "blocked": "dependency" if depends else "array_limit"}
    job = Job(
        id=str(id),
        name=row["name"],
        user=row["user"],
        account=row["account"],
        team=row["team"],
        state=state,
        command=list(map(storable, stage.command)) if stage else json.loads(row["command"]),
        resources={MEMORY: stage.memory} if stage else json.loads(row["resources"]),
        gpu_models=json.loads(row["gpu_models"]),
        time_limit=row["time_limit"],
        nodes=row["nodes"],
        machines=json.loads(row["machines"]),
        devices=json.loads(row["devices"]),
        attempt=row["attempt"],
        retries=row["retries"],
        submitted=row["submitted"],
        started=row["started"],
        ended=row["ended"],
        exit_code=row["exit_code"],
        reason=kept_back.get(phase, row["reason"]),
        detail=row["detail"],
        cpu_seconds=row["cpu_seconds"],
        peak_memory=row["peak_memory"],
    )
    files = json.loads(row["files"])
    return Task(row["key"], id, phase, row["failures"], row["queued"], files, job, stage)
