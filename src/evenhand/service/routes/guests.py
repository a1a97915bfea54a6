"""Virtual machines. They are made and deleted as jobs are."""

from fastapi import APIRouter

from evenhand.backends.contract import GuestBackend
from evenhand.model.errors import InputError
from evenhand.protocol.messages import ConsolidationRequest, GuestOffer, GuestStatus, Move, Moves
from evenhand.service.controller import Controller
from evenhand.service.identity import Who
from evenhand.service.store.records import JobId


def add_routes(router: APIRouter, controller: Controller) -> None:
    store = controller.store

    def backend() -> GuestBackend:
        if not controller.lifecycle.guests:
            raise InputError("This server has no guests. They need `serve --backend libvirt`.")
        return controller.lifecycle.guests

    @router.get("/flavours")
    async def flavours() -> GuestOffer:
        backend()
        config = controller.config
        sizes = {name: flavour.model_dump() for name, flavour in config.flavours.items()}
        return GuestOffer(list(config.images), sizes)

    @router.get("/jobs/{id}/guest")
    async def show_guest(id: str, caller: Who) -> GuestStatus:
        guests, task = backend(), store.listing.one(JobId.parse(id))
        job, access = task.job, None
        if job.state == "running" and caller.manages(job.account):
            (run,) = store.runs.of(task.key, job.attempt)
            access = await guests.access(run.machine, run.name, job.account)
        ends = job.started + job.time_limit if job.started and job.time_limit else None
        return GuestStatus(caller.view(job), ends, access)

    @router.post("/consolidate")
    async def consolidate(request: ConsolidationRequest, caller: Who) -> Moves:
        """Answered once the moves have begun."""
        caller.require_admin("consolidate guests")
        backend()
        lifecycle = controller.lifecycle
        plan = lifecycle.engine.plan_moves(controller.now())
        jobs = [store.listing.by_key(move.task).job for move in plan]
        if not request.dry_run:
            with controller.step():
                lifecycle.engine.begin_moves(plan)
                for move in plan:
                    lifecycle.begin_move(move)
        return Moves([Move(j.id, j.name, j.user, *m[1:]) for j, m in zip(jobs, plan, strict=True)])
