"""Reading a job's output."""

from typing import NamedTuple, get_args

from evenhand.backends.contract import LogRequest, Logs
from evenhand.model.errors import ForbiddenError, InputError, UnknownError
from evenhand.model.units import format_duration
from evenhand.protocol.messages import LogStatus, Stream
from evenhand.service.callers import Caller
from evenhand.service.notation import files_of
from evenhand.service.records import Run, Task
from evenhand.service.scheduling.controller import Controller

_CHUNK = 1 << 20


class Piece(NamedTuple):
    data: bytes
    status: LogStatus
    attempt: int


class LogQueries:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._backend = controller.backend if isinstance(controller.backend, Logs) else None

    async def read(
        self, id: str, caller: Caller, stream: Stream, offset: int, attempt: int, node: int
    ) -> Piece:
        store = self._controller.store
        task = store.listing.one(id)
        if not caller.reads_output_of(task.account):
            raise ForbiddenError(
                f"Job {task.id} is {task.account}'s. Only they may read its output."
            )
        if node >= task.job.nodes:
            raise InputError(f"Job {task.id} has no node {node}. Its last is {task.job.nodes - 1}.")
        attempt = attempt or max(task.attempt, 1)
        runs = store.runs.of(task.key, attempt)
        data, file = b"", None
        # An edit may have given it more machines than this attempt had.
        runs = runs if node < len(runs) else []
        if runs:
            if not self._backend:
                raise InputError(
                    "A guest has no log. `evenhand vm show` says how to reach its console."
                )
            run, stderr = runs[node], stream == "stderr"
            file = None if node else files_of(task, run.machine)[stderr]
            request = LogRequest(run.name, run.machine, task.account, stderr, file, offset, _CHUNK)
            data = await self._backend.read_log(request)
            goes_on = (task.output_from or task.attempt) <= attempt < task.attempt
            if not (data or file or offset or stderr or goes_on):
                self._refuse_if_pruned(task, run)
        # Attempts share a file of the user's, so the next one goes on where this one ends.
        has_ended = task.ended is not None
        status: LogStatus = "open"
        if (has_ended or (runs and runs[node].exit and not file)) and len(data) < _CHUNK:
            is_last = has_ended and (file or attempt >= task.attempt)
            status = "complete" if is_last else "superseded"
        return Piece(data, status, attempt)

    async def tail(self, id: str, caller: Caller, most: int) -> dict[Stream, bytes]:
        """The end of each non-empty stream on the first machine, if the caller may read it."""
        store = self._controller.store
        task = store.listing.one(id)
        runs = store.runs.of(task.key, task.attempt)
        if not (runs and self._backend and caller.reads_output_of(task.account)):
            return {}
        run, found = runs[0], {}
        for stream, file in zip(get_args(Stream), files_of(task, run.machine), strict=True):
            stderr = stream == "stderr"
            request = LogRequest(run.name, run.machine, task.account, stderr, file, None, most)
            if data := await self._backend.read_log(request):
                found[stream] = data
        if not found:
            self._refuse_if_pruned(task, run)
        return found

    def _refuse_if_pruned(self, task: Task, run: Run) -> None:
        kept = self._controller.config.keep_logs
        if run.exit and run.exit.ended < self._controller.now() - kept:
            raise UnknownError(
                f"The output of job {task.id} is gone: logs are kept for {format_duration(kept)}."
            )
