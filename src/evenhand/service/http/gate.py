"""The middleware before every route, and refusals, which are `{"error": message}`."""

import asyncio
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.model import errors, limits
from evenhand.model.documents import describe_fault
from evenhand.model.text import printable
from evenhand.service.callers import Caller

_STATUS = (
    (errors.UnknownError, 404),
    (errors.ForbiddenError, 403),
    (errors.ConflictError, 409),
    (errors.InputError, 400),
    (errors.EvenhandError, 503),
)
_LONGEST_REFUSAL = 1000
_LARGE_BODY_BYTES, _LARGE_BODIES_AT_ONCE = 1 << 16, 8


def add_gate(
    app: FastAPI, identify: Callable[[Scope], Caller], describe: Callable[[sqlite3.Error], str]
) -> None:
    app.add_middleware(_Gate, identify=identify)

    @app.exception_handler(errors.EvenhandError)
    async def refuse(_: Request, error: errors.EvenhandError) -> Response:
        return _refusal(next(code for kind, code in _STATUS if isinstance(error, kind)), str(error))

    @app.exception_handler(sqlite3.DatabaseError)
    async def refuse_unread(_: Request, error: sqlite3.DatabaseError) -> Response:
        return _refusal(503, describe(error))

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        return _refusal(422, describe_fault(error.errors()[0], "The request"))

    @app.exception_handler(HTTPException)
    async def refuse_http(_: Request, error: HTTPException) -> Response:
        return _http_refusal(error)


def _refusal(status: int, message: str) -> Response:
    # The fix is at its end, and what a caller sent is somewhere before.
    if len(message) > _LONGEST_REFUSAL:
        half = _LONGEST_REFUSAL // 2
        message = f"{message[:half]}...{message[-half:]}"
    content = json.dumps({"error": printable(message)})
    return Response(content, status, media_type="application/json")


def _http_refusal(error: HTTPException) -> Response:
    response = _refusal(error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


class _Gate:
    """Identifies the caller, limits a body's size, and limits large bodies at once per account."""

    def __init__(self, app: ASGIApp, identify: Callable[[Scope], Caller]) -> None:
        self._app = app
        self._identify = identify
        self._large: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_LARGE_BODIES_AT_ONCE)
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            caller = scope["state"]["caller"] = self._identify(scope)
        except HTTPException as error:
            await _http_refusal(error)(scope, receive, send)
            return
        received = 0

        # The body is counted as it arrives, since a chunked request declares no length.
        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            try:
                limits.REQUEST_BYTES.check(received, "The request")
            except errors.InputError as error:
                raise HTTPException(413, str(error)) from None
            return message

        headers = dict(scope["headers"])
        declared = int(headers.get(b"content-length", 0))
        is_large = declared > _LARGE_BODY_BYTES or b"transfer-encoding" in headers
        async with self._large[caller.account] if is_large else nullcontext():
            await self._app(scope, counted, send)
