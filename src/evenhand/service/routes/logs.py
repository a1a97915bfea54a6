"""Reading a job's output."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from evenhand.backends.contract import LogRequest
from evenhand.model.errors import ForbiddenError, InputError, UnknownError
from evenhand.model.units import format_duration
from evenhand.protocol import messages as api
from evenhand.service.controller import Controller
from evenhand.service.identity import Who
from evenhand.service.output_files import files_of
from evenhand.service.store.records import JobId, Task
from evenhand.service.store.runs import Run

_CHUNK = 1 << 20
_BYTES = "application/octet-stream"

Count = Annotated[int, Query(ge=0, lt=2**48)]


def add_routes(router: APIRouter, controller: Controller) -> None:
    @router.get(
        "/jobs/{id}/logs", response_class=Response, responses={200: {"content": {_BYTES: {}}}}
    )
    async def read_log(
        id: str,
        caller: Who,
        stream: api.Stream = "stdout",
        offset: Count = 0,
        attempt: Count = 0,
        node: Count = 0,
    ) -> Response:
        """At most 1 MiB. The attempt is by default the latest.

        `evenhand-log-status` is `open`, `superseded` by the next attempt, or `complete`.
        """
        task = controller.store.listing.one(JobId.parse(id))
        job = task.job
        if job.account != caller.account and not caller.is_owner:
            raise ForbiddenError(f"Job {job.id} is {job.account}'s. Only they may read its output.")
        if node >= job.nodes:
            raise InputError(f"Job {job.id} has no node {node}. Its last is {job.nodes - 1}.")
        attempt = attempt or max(job.attempt, 1)
        runs = controller.store.runs.of(task.key, attempt)
        data, file = b"", None
        if runs:
            run, stderr = runs[node], stream == "stderr"
            file = None if node else files_of(task, run.machine)[stderr]
            request = LogRequest(run.name, run.machine, job.account, stderr, file, offset, _CHUNK)
            data = await controller.backend.read_log(request)
            if not (data or file or offset or stderr):
                _refuse_if_pruned(controller, task, run)
        # Attempts share a file of the user's, so the next one goes on where this one ends.
        is_over = job.ended is not None or bool(runs and runs[node].exit and not file)
        status: api.LogStatus = "open"
        if is_over and len(data) < _CHUNK:
            is_last = job.ended is not None and (file or attempt >= job.attempt)
            status = "complete" if is_last else "superseded"
        headers = {api.LOG_STATUS_HEADER: status, api.LOG_ATTEMPT_HEADER: str(attempt)}
        return Response(data, headers=headers, media_type=_BYTES)


def _refuse_if_pruned(controller: Controller, task: Task, run: Run) -> None:
    kept = controller.config.keep_logs
    if run.exit and run.exit.ended < controller.now() - kept:
        raise UnknownError(
            f"The output of job {task.id} is gone: logs are kept for {format_duration(kept)}."
        )
