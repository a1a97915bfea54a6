"""Submitting, listing and changing jobs."""

from collections.abc import Callable, Collection, Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from evenhand.model.errors import ForbiddenError, InputError, ServiceError
from evenhand.model.machines import GPU
from evenhand.protocol import messages as api
from evenhand.service import views
from evenhand.service.admission import admitted
from evenhand.service.arrays import parse_array
from evenhand.service.controller import Controller
from evenhand.service.forecasts import Forecasts
from evenhand.service.identity import Caller, Who
from evenhand.service.lifecycle import Lifecycle
from evenhand.service.recovery import demand_of
from evenhand.service.store.records import WAITING, Brief, JobId, Phase

_HELD: tuple[Phase, ...] = ("held",)
_UNFINISHED: tuple[Phase, ...] = (*WAITING, "running")


async def _filter(
    all: bool = False,
    id: str | None = None,
    state: api.State | None = None,
    user: str | None = None,
    team: str | None = None,
    name: str | None = None,
    machine: str | None = None,
    mine: bool = False,
) -> api.JobFilter:
    return api.JobFilter(all, id, state, user, team, name, machine, mine)


Wanted = Annotated[api.JobFilter, Depends(_filter)]
Limit = Annotated[int, Query(ge=1, le=api.LONGEST_PAGE)]
Cursor = Annotated[int, Query(ge=0, lt=2**53)]


def submit_job(controller: Controller, submission: api.Submission, caller: Caller) -> int:
    if bool(controller.lifecycle.guests) != bool(submission.guest):
        raise InputError(
            "This server runs commands. Guests need `serve --backend libvirt`."
            if submission.guest
            else "This server runs guests, and not commands. Use `evenhand vm create`."
        )
    submission = admitted(submission, caller, controller.config)
    array = ([None], None) if submission.array is None else parse_array(submission.array)
    waits_for = [(JobId.parse(id), True) for id in submission.after]
    waits_for += [(JobId.parse(id), False) for id in submission.after_any]
    for id, _ in waits_for:
        controller.store.listing.first(id)
    if not controller.fleet.reports:
        raise ServiceError("The server has no machines yet. `evenhand machines` will list them.")
    engine = controller.lifecycle.engine
    try:
        engine.admit(submission.user or "", demand_of(engine, submission), submission.team)
    except InputError as error:
        causes = controller.fleet.warnings()[:3] if submission.resources.get(GPU) else []
        raise InputError(" ".join([str(error), *causes])) from None
    if not controller.store.has_room():
        raise ServiceError(views.DISK_FULL)
    with controller.step() as now:
        return controller.lifecycle.add(submission, caller.account, array, waits_for, now)


def add_routes(router: APIRouter, controller: Controller, forecasts: Forecasts) -> None:
    listing = controller.store.listing

    @router.post("/jobs")
    async def submit(submission: api.Submission, caller: Who) -> api.Accepted:
        """Answered once the job is stored."""
        return api.Accepted(str(submit_job(controller, submission, caller)))

    @router.get("/jobs")
    async def list_jobs(
        wanted: Wanted, caller: Who, cursor: Cursor = 0, limit: Limit = api.LONGEST_PAGE
    ) -> api.Page:
        if wanted.id is not None:
            listing.first(JobId.parse(wanted.id))
        tasks = listing.page(wanted, caller.account, cursor, limit + 1)
        jobs = await forecasts.shown(tasks[:limit], caller)
        return api.Page(jobs, tasks[limit - 1].key if len(tasks) > limit else None)

    @router.get("/overview")
    async def overview(
        wanted: Wanted, caller: Who, limit: Limit = api.LONGEST_PAGE
    ) -> api.Overview:
        return await views.overview(controller, forecasts, caller, wanted, limit)

    @router.get("/jobs/{id}")
    async def show_job(id: str, caller: Who) -> api.Job:
        return (await forecasts.shown([listing.one(JobId.parse(id))], caller))[0]

    @router.get("/jobs/{id}/why")
    async def why(id: str, caller: Who) -> api.WhyReply:
        return await views.why(controller, forecasts, caller, id)

    @router.post("/cancel")
    async def cancel(selection: api.Selection, caller: Who) -> api.Changed:
        return _change(controller, selection, caller, _UNFINISHED, Lifecycle.cancel)

    @router.post("/hold")
    async def hold(selection: api.Selection, caller: Who) -> api.Changed:
        return _change(controller, selection, caller, WAITING, Lifecycle.hold)

    @router.post("/release")
    async def release(selection: api.Selection, caller: Who) -> api.Changed:
        return _change(controller, selection, caller, _HELD, Lifecycle.release)

    @router.post("/wait")
    async def wait(request: api.WaitRequest, caller: Who) -> api.WaitReply:
        """Answered when the jobs have ended, or after the timeout, which is cut to 30 seconds."""
        if not request.timeout >= 0:
            raise InputError("The timeout is negative or not a number. Give zero or more seconds.")
        pending = [JobId.parse(id) for id in request.ids or ()]
        for id in pending:
            listing.first(id)

        def finished() -> bool:
            while pending and not listing.is_unfinished(pending[-1]):
                pending.pop()
            return not (listing.has_unfinished(caller.account) if request.ids is None else pending)

        timeout = min(request.timeout, api.LONGEST_POLL)
        return api.WaitReply(await controller.until(finished, timeout))


def _change(
    controller: Controller,
    selection: api.Selection,
    caller: Caller,
    phases: Collection[Phase],
    change: Callable[[Lifecycle, Sequence[Brief], float], None],
) -> api.Changed:
    """All or nothing: one id that is unknown or another's refuses the whole request."""
    listing = controller.store.listing
    if selection.user not in (None, caller.account):
        caller.require_admin("change another user's jobs")
    everything = api.JobFilter(user=selection.user, mine=not (selection.user and caller.is_admin))
    filters = [api.JobFilter(id=id, user=selection.user) for id in selection.ids or ()]
    chosen: dict[int, Brief] = {}
    unchanged = []
    # A held stage would let the next one overtake it.
    spared = {each.number for each in controller.store.pipelines.all() if change is Lifecycle.hold}
    for wanted in [everything] if selection.ids is None else dict.fromkeys(filters):
        if wanted.id is not None:
            owner = listing.first(JobId.parse(wanted.id)).job.account
            if not caller.manages(owner):
                raise ForbiddenError(f"Job {wanted.id} is {owner}'s. Only they or an admin may.")
        found = {
            task.key: task
            for task in listing.unfinished(wanted, caller.account)
            if task.phase in phases and task.id.number not in spared
        }
        chosen |= found
        unchanged += [wanted.id] if wanted.id and not found else []
    tasks = list(chosen.values())
    with controller.step() as now:
        change(controller.lifecycle, tasks, now)
    ending = [str(task.id) for task in tasks if task.phase == "running"]
    return api.Changed([str(task.id) for task in tasks], ending, unchanged)
