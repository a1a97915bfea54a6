"""Requests that are not carried out, each answered with `{"error": message}`."""

import json
import sqlite3
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.model import limits
from evenhand.model.documents import describe_fault
from evenhand.model.errors import EvenhandError, ForbiddenError, InputError, UnknownError
from evenhand.service.identity import Caller

_STATUS = ((UnknownError, 404), (ForbiddenError, 403), (InputError, 400), (EvenhandError, 503))


def add_refusals(app: FastAPI, identify: Callable[[Scope], Caller]) -> None:
    app.add_middleware(_Gate, identify=identify)

    @app.exception_handler(EvenhandError)
    async def refuse(_: Request, error: EvenhandError) -> Response:
        return _refusal(next(code for kind, code in _STATUS if isinstance(error, kind)), str(error))

    @app.exception_handler(sqlite3.OperationalError)
    async def refuse_unstored(_: Request, error: sqlite3.OperationalError) -> Response:
        return _refusal(503, f"The server cannot use its database: {error}.")

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        return _refusal(422, describe_fault(error.errors()[0], "The request"))

    @app.exception_handler(HTTPException)
    async def refuse_http(_: Request, error: HTTPException) -> Response:
        return _http_refusal(error)


def _refusal(status: int, message: str) -> Response:
    return Response(json.dumps({"error": message}), status, media_type="application/json")


def _http_refusal(error: HTTPException) -> Response:
    response = _refusal(error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


class _Gate:
    """Stands before every route, so that none is open to a stranger or to a huge request."""

    def __init__(self, app: ASGIApp, identify: Callable[[Scope], Caller]) -> None:
        self._app = app
        self._identify = identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            scope["state"]["caller"] = self._identify(scope)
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
            except InputError as error:
                raise HTTPException(413, str(error)) from None
            return message

        await self._app(scope, counted, send)
