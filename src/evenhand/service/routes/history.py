"""What finished jobs used, and their export. A user gets their own, and an admin everyone's."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from evenhand.model.errors import ServiceError
from evenhand.model.limits import MOST_SECONDS
from evenhand.model.spreadsheets import csv_text
from evenhand.protocol.messages import Usage
from evenhand.service.controller import Controller
from evenhand.service.export import export_jobs
from evenhand.service.identity import Who
from evenhand.service.usage import read_usage
from evenhand.traces.own_machines import machine_rows

Last = Annotated[float, Query(ge=0, le=MOST_SECONDS, description="Seconds back from now.")]


class _Csv(StreamingResponse):
    media_type = "text/csv"


def add_routes(router: APIRouter, controller: Controller) -> None:
    database = controller.store.path

    @router.get("/usage")
    async def usage(caller: Who, last: Last = 30 * 86400, user: str | None = None) -> Usage:
        if user not in (None, caller.account):
            caller.require_admin("see another user's usage")
        account = None if caller.is_admin else caller.account
        return await asyncio.to_thread(read_usage, database, controller.now() - last, account, user)

    @router.get("/export/jobs", response_class=_Csv)
    async def export_history(caller: Who, last: Last = MOST_SECONDS) -> Response:
        account, since = None if caller.is_admin else caller.account, controller.now() - last
        return _Csv(export_jobs(database, since, account, controller.fleet.in_bytes))

    @router.get("/export/machines", response_class=_Csv)
    async def export_machines() -> Response:
        if not controller.fleet.reports:
            raise ServiceError("The server has no machines yet.")
        return _Csv([csv_text(machine_rows(controller.fleet.cluster))])
