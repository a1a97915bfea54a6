"""The `/v1` routes. Handlers are coroutines, so that all state is touched on one thread."""

import os
import pwd
from collections.abc import Callable
from typing import Annotated

from fastapi import FastAPI, Query, Response

from evenhand.backends.contract import Backend
from evenhand.model.errors import InputError
from evenhand.protocol.messages import (
    LOG_COMPLETE_HEADER,
    LONGEST_POLL,
    UNFINISHED,
    Accepted,
    Job,
    Jobs,
    Selection,
    Shares,
    Stopped,
    Stream,
    Submission,
    WaitReply,
    WaitRequest,
    WhyReply,
)
from evenhand.service.controller import Controller
from evenhand.service.refusals import add_refusals

_LOG_CHUNK = 1 << 20


def create_app(controller: Controller, backend: Backend, stop: Callable[[], None]) -> FastAPI:
    app = FastAPI(title="evenhand", version="1", docs_url=None, redoc_url=None)
    add_refusals(app)
    account = _account_name(os.getuid())

    @app.post("/v1/jobs")
    async def submit(submission: Submission) -> Accepted:
        return Accepted(controller.submit(submission, account).id)

    @app.get("/v1/jobs")
    async def list_jobs(all: bool = False) -> Jobs:
        return Jobs(controller.store.jobs(finished_too=all))

    @app.get("/v1/jobs/{id}")
    async def show_job(id: str) -> Job:
        return controller.store.job(id)

    @app.get("/v1/jobs/{id}/why")
    async def why(id: str) -> WhyReply:
        return controller.why(id)

    @app.get("/v1/jobs/{id}/log")
    async def read_log(
        id: str, stream: Stream = "stdout", offset: Annotated[int, Query(ge=0, lt=2**40)] = 0
    ) -> Response:
        job = controller.store.job(id)
        data = await backend.read_log(job.id, stream == "stderr", offset, _LOG_CHUNK)
        complete = job.state not in UNFINISHED and len(data) < _LOG_CHUNK
        headers = {LOG_COMPLETE_HEADER: str(complete).lower()}
        return Response(data, headers=headers, media_type="application/octet-stream")

    @app.post("/v1/cancel")
    async def cancel(selection: Selection) -> Jobs:
        return Jobs(controller.cancel(selection.ids))

    @app.post("/v1/wait")
    async def wait(request: WaitRequest) -> WaitReply:
        if not request.timeout >= 0:
            raise InputError("The timeout is negative or not a number. Give zero or more seconds.")
        return WaitReply(await controller.wait(request.ids, min(request.timeout, LONGEST_POLL)))

    @app.get("/v1/shares")
    async def shares() -> Shares:
        return controller.shares()

    @app.post("/v1/stop")
    async def stop_server() -> Stopped:
        stop()
        users = controller.shares().users
        return Stopped(sum(user.running for user in users), sum(user.waiting for user in users))

    return app


def _account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
