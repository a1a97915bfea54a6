"""The routes of partitions and windows."""

from fastapi import APIRouter

from evenhand.protocol import rules as api
from evenhand.service.commands.windows import WindowCommands
from evenhand.service.http.identity import Who
from evenhand.service.queries.rules import RuleQueries


def add_routes(router: APIRouter, rules: RuleQueries, windows: WindowCommands) -> None:
    @router.get("/partitions")
    async def partitions() -> api.Partitions:
        return rules.partitions()

    @router.get("/windows")
    async def list_windows(caller: Who) -> api.Windows:
        """Those that have not ended."""
        return await rules.windows(caller)

    @router.post("/windows")
    async def add_window(request: api.WindowRequest, caller: Who) -> api.Windows:
        """It takes the place of one of that name."""
        windows.add(request, caller)
        return await rules.windows(caller)

    @router.delete("/windows")
    async def remove_window(window: str, caller: Who) -> api.Windows:
        windows.remove(window, caller)
        return await rules.windows(caller)
