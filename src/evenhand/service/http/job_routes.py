"""The routes of jobs."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response

from evenhand.protocol import messages as api
from evenhand.protocol import steps
from evenhand.protocol.search import Matches, Search
from evenhand.protocol.terms import LONGEST_PAGE, State
from evenhand.service.commands.changing import Changing
from evenhand.service.commands.editing import Editing
from evenhand.service.commands.stepping import Stepping
from evenhand.service.commands.submitting import Submitting
from evenhand.service.http.identity import Who
from evenhand.service.queries.jobs import JobQueries
from evenhand.service.queries.logs import LogQueries
from evenhand.service.queries.search import SearchQueries
from evenhand.service.queries.why import WhyQueries

_BYTES = "application/octet-stream"


async def _filter(
    all: bool = False,
    id: str | None = None,
    state: State | None = None,
    user: str | None = None,
    team: str | None = None,
    name: str | None = None,
    machine: str | None = None,
    mine: bool = False,
) -> api.JobFilter:
    return api.JobFilter(all, id, state, user, team, name, machine, mine)


Wanted = Annotated[api.JobFilter, Depends(_filter)]
Limit = Annotated[int, Query(ge=1, le=LONGEST_PAGE)]
Cursor = Annotated[int, Query(ge=0, lt=2**53)]
Index = Annotated[int, Path(ge=0, lt=2**48)]
Count = Annotated[int, Query(ge=0, lt=2**48)]


def add_commands(router: APIRouter, submitting: Submitting, changing: Changing) -> None:
    @router.post("/jobs")
    async def submit(submission: api.Submission, request: Request) -> api.Accepted:
        """Answered once the job is stored."""
        # Not through `Who`, since resolving a dependency would slow each short job.
        accepted = await submitting.submit([submission], request.state.caller)
        return api.Accepted(accepted.ids[0], accepted.notices)

    @router.post("/batch")
    async def submit_batch(batch: api.Batch, caller: Who) -> api.BatchAccepted:
        """Up to 1,000 jobs. All are stored, or none."""
        return await submitting.submit_batch(batch, caller)

    @router.post("/cancel")
    async def cancel(selection: api.Selection, caller: Who) -> api.Changed:
        return await changing.change("cancel", selection, caller)

    @router.post("/hold")
    async def hold(selection: api.Selection, caller: Who) -> api.Changed:
        return await changing.change("hold", selection, caller)

    @router.post("/release")
    async def release(selection: api.Selection, caller: Who) -> api.Changed:
        return await changing.change("release", selection, caller)

    @router.post("/requeue")
    async def requeue(selection: api.Selection, caller: Who) -> api.Changed:
        """End running tasks, and put them back in line in their old places."""
        return await changing.change("ask_requeue", selection, caller)


def add_edits(router: APIRouter, editing: Editing) -> None:
    @router.post("/jobs/{id}/update")
    async def update(id: str, edit: api.Edit, caller: Who) -> api.Changed:
        return await editing.update(id, edit, caller)

    @router.post("/jobs/{id}/retry")
    async def retry(id: str, edit: api.Edit, caller: Who) -> api.Changed:
        """Run the failed tasks again, with these changes."""
        return await editing.retry(id, edit, caller)


def add_steps(router: APIRouter, stepping: Stepping) -> None:
    @router.post("/jobs/{id}/signal")
    async def signal(id: str, request: api.SignalRequest, caller: Who) -> api.Changed:
        return await stepping.signal(id, request, caller)

    @router.get("/jobs/{id}/steps")
    async def open_steps(id: str, caller: Who) -> steps.Steps:
        """Those of a running job that are not known to have ended."""
        return stepping.open_steps(id, caller)

    # Only a client of the same version can speak on a step's channel, so these are not public.

    @router.post("/jobs/{id}/steps", include_in_schema=False)
    async def start_step(id: str, request: steps.StepRequest, caller: Who) -> steps.StepGrant:
        return await stepping.start(id, request, caller)

    @router.post("/jobs/{id}/steps/{step}/end", include_in_schema=False)
    async def end_step(id: str, step: Index, end: steps.StepEnd, caller: Who) -> steps.Step:
        return stepping.end(id, step, end, caller)

    @router.post("/jobs/{id}/steps/{step}/channel", include_in_schema=False)
    async def channel(
        id: str, step: Index, attempt: Count, node: Count, caller: Who, request: Request
    ) -> Response:
        await stepping.connect(id, (attempt, step, node), caller, request.state.take_over)
        return Response()


def add_search(router: APIRouter, queries: SearchQueries) -> None:
    @router.post("/search")
    async def search(wanted: Search, caller: Who) -> Matches:
        """Tasks by several ids, users or names, with their files, labels and steps."""
        return await queries.search(wanted, caller)


def add_queries(router: APIRouter, jobs: JobQueries, reasons: WhyQueries, logs: LogQueries) -> None:
    @router.get("/jobs")
    async def list_jobs(
        wanted: Wanted, caller: Who, cursor: Cursor = 0, limit: Limit = LONGEST_PAGE
    ) -> api.Page:
        return await jobs.page(wanted, caller, cursor, limit)

    @router.get("/overview")
    async def overview(wanted: Wanted, caller: Who, limit: Limit = LONGEST_PAGE) -> api.Overview:
        return await jobs.overview(wanted, caller, limit)

    @router.get("/jobs/{id}")
    async def show_job(id: str, caller: Who) -> api.Job:
        return await jobs.job(id, caller)

    @router.get("/jobs/{id}/story")
    async def story(id: str, caller: Who) -> api.Story:
        return await jobs.story(id, caller)

    @router.get("/jobs/{id}/why")
    async def why(id: str, caller: Who) -> api.WhyReply:
        return await reasons.why(id, caller)

    @router.post("/wait")
    async def wait(request: api.WaitRequest, caller: Who) -> api.WaitReply:
        """Answered when the jobs have ended, or after the timeout, which is cut to 30 seconds."""
        return await jobs.wait(request, caller)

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
        piece = await logs.read(id, caller, stream, offset, attempt, node)
        headers = {api.LOG_STATUS_HEADER: piece.status, api.LOG_ATTEMPT_HEADER: str(piece.attempt)}
        return Response(piece.data, headers=headers, media_type=_BYTES)
