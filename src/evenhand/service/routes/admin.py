"""The machines, the shares and the server itself."""

from collections.abc import Callable

from fastapi import APIRouter

from evenhand.model.errors import InputError
from evenhand.protocol.messages import MachineChange, Machines, Reloaded, Shares, Stopped
from evenhand.service import views
from evenhand.service.admission import check_name
from evenhand.service.controller import Controller
from evenhand.service.identity import Who


def add_routes(
    router: APIRouter,
    controller: Controller,
    reload: Callable[[], Reloaded],
    stop: Callable[[], None],
) -> None:
    store = controller.store

    @router.get("/shares")
    async def shares() -> Shares:
        return views.shares(controller)

    @router.get("/machines")
    async def machines() -> Machines:
        return views.machines(controller)

    @router.post("/drain")
    async def drain(change: MachineChange, caller: Who) -> Machines:
        caller.require_admin("drain a machine")
        check_name("reason", change.reason)
        return set_drained(change.machines, change.reason or "")

    @router.post("/resume")
    async def resume(change: MachineChange, caller: Who) -> Machines:
        caller.require_admin("resume a machine")
        return set_drained(change.machines, None)

    def set_drained(names: list[str], reason: str | None) -> Machines:
        for name in names:
            controller.fleet.report(name)
        with controller.step() as now:
            for name in names:
                store.machines.set_drained(name, reason)
            controller.fleet.tell(controller.lifecycle.engine, store.machines.drained(), now)
        return views.machines(controller)

    @router.post("/forget")
    async def forget(change: MachineChange, caller: Who) -> Machines:
        caller.require_admin("forget a machine")
        for name in change.machines:
            runs = store.runs.open(name)
            # Nothing fences a guest, so only an admin can say that its host is gone.
            has_jobs = runs and (not controller.lifecycle.guests or any(r.moving_to for r in runs))
            if not controller.fleet.report(name).fault:
                raise InputError(f"{name} is up. Use `evenhand drain` to keep jobs off it.")
            if has_jobs:
                raise InputError(f"{name} may still be running jobs. Wait until they are lost.")
        for name in change.machines:
            controller.lost(name, f"Its host {name} was given up.")
        with controller.step():
            pass
        controller.reconfigure(controller.fleet.without(change.machines), controller.config)
        with controller.step():
            for name in change.machines:
                store.machines.remove(name)
        return views.machines(controller)

    @router.post("/reload")
    async def reload_configuration(caller: Who) -> Reloaded:
        caller.require_admin("reload the configuration")
        return reload()

    @router.post("/stop")
    async def stop_server(caller: Who) -> Stopped:
        caller.require_admin("stop the server")
        stop()
        counts = store.listing.counts()
        running = counts.pop("running", 0)
        return Stopped(running, sum(counts.values()))
