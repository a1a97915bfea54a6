"""Keeping machines for maintenance or for a team."""

from evenhand.model import limits
from evenhand.model.errors import InputError, UnknownError, suggest
from evenhand.model.house_rules import Moment, WindowConfig, names_in
from evenhand.protocol.rules import WindowRequest
from evenhand.service.callers import Caller
from evenhand.service.commands.admission import check_name
from evenhand.service.scheduling.controller import Controller
from evenhand.service.store.database import storable


class WindowCommands:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def add(self, request: WindowRequest, caller: Caller) -> None:
        """Add a window, or replace the one of that name."""
        caller.require_admin("add a window")
        controller, config, name = self._controller, self._controller.config, request.window
        check_name("window's name", name)
        check_name("reason", request.reason)
        self._refuse_if_configured(name)
        limits.WINDOWS.check(
            len(controller.store.machines.windows(controller.now())) + 1, "The server"
        )
        if request.team is not None and request.team not in config.teams:
            fix = suggest(request.team, config.teams) if config.teams else "None is configured."
            raise InputError(f"There is no team {request.team!r:.80}. {fix}")
        if not (request.start >= 0 and controller.now() < request.end <= limits.MOST_SECONDS):
            raise InputError(
                "The window has ended already, or is out of range. Give a time to come."
            )
        settings = {"machines": request.machines, "team": request.team, "evict": request.evict}
        period = {
            "start": Moment(request.start, True),
            "duration": max(request.end - request.start, 0),
        }
        reason = {"reason": request.reason and storable(request.reason)}
        window = WindowConfig.parse(settings | period | reason, "The window")
        for machine in names_in(window.machines, list(controller.fleet.reports)):
            controller.fleet.report(machine)
        for extension in controller.extensions:
            extension.check(config.model_copy(update={"windows": {name: window}}), controller.now())
        controller.step(lambda scheduler, now: scheduler.set_window(storable(name), window, now))

    def remove(self, name: str, caller: Caller) -> None:
        caller.require_admin("remove a window")
        self._refuse_if_configured(name)
        if name not in self._controller.store.machines.windows(self._controller.now()):
            raise UnknownError(
                f"There is no window {name!r:.80}. `evenhand window list` shows them."
            )
        self._controller.step(lambda scheduler, now: scheduler.set_window(name, None, now))

    def _refuse_if_configured(self, name: str) -> None:
        if name in self._controller.config.windows:
            raise InputError(f"The window {name} is in evenhand.toml. Change it there, and reload.")
