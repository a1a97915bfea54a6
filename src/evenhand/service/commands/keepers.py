"""Asking the keeper of a run, which alone knows its processes."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from evenhand.backends.contract import Keepers
from evenhand.model.errors import InputError, ServiceError, UnknownError
from evenhand.protocol.splicing import Streams
from evenhand.service.records import Run, Task
from evenhand.service.scheduling.controller import Controller

_TIMEOUT_SECONDS = 20.0
_RETRY_SECONDS = 0.02


async def ask_all(controller: Controller, task: Task, request: dict[str, Any]) -> list[Any]:
    """Send a request to each of the attempt's keepers that still runs, and return the replies."""

    async def ask(run: Run) -> list[Any]:
        try:
            async with calling(controller, run, request) as (reply, _):
                return [reply]
        except UnknownError:
            return []

    runs = controller.store.runs.of(task.key, task.attempt)
    return [reply for replies in await asyncio.gather(*map(ask, runs)) for reply in replies]


@asynccontextmanager
async def calling(
    controller: Controller, run: Run, request: dict[str, Any]
) -> AsyncIterator[tuple[dict[str, Any], Streams]]:
    """A keeper's reply, and the open connection. `UnknownError` if the run or step has ended."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            reply, streams = await _call(controller, run, request)
    except TimeoutError:
        raise ServiceError(f"The job does not answer on {run.machine}. Try again.") from None
    with closing(streams[1]):
        if cause := reply.get("refused"):
            raise UnknownError(f"The step cannot be reached on {run.machine}: {cause}.")
        yield reply, streams


async def _call(
    controller: Controller, run: Run, request: dict[str, Any]
) -> tuple[dict[str, Any], Streams]:
    if not isinstance(backend := controller.backend, Keepers):
        raise InputError("A running guest can only be cancelled. Reach it over SSH or its console.")
    while controller.store.runs.named(run.name):
        try:
            connection = await backend.reach(run.machine, run.name)
        except ServiceError:
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        reader, writer = await asyncio.open_unix_connection(sock=connection, limit=1 << 20)
        writer.write(json.dumps(request | {"run": run.name}).encode() + b"\n")
        try:
            return json.loads(await reader.readuntil()), (reader, writer)
        except (OSError, EOFError):
            writer.close()
        except asyncio.CancelledError:
            writer.close()
            raise
        # A signal may have been sent before the line broke, and must not be sent twice.
        if request["ask"] == "signal":
            break
    raise UnknownError("The job's attempt has ended.")
