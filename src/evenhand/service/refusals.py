"""Requests that are not carried out, each answered with `{"error": message}`."""

import json

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.model import limits
from evenhand.model.documents import describe_fault
from evenhand.model.errors import EvenhandError, InputError
from evenhand.service.store import UnknownJobError

_STATUS = ((UnknownJobError, 404), (InputError, 400), (EvenhandError, 503))


def add_refusals(app: FastAPI) -> None:
    app.add_middleware(_RequestLimit)

    @app.exception_handler(EvenhandError)
    async def refuse(_: Request, error: EvenhandError) -> Response:
        return _refusal(next(code for kind, code in _STATUS if isinstance(error, kind)), str(error))

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(_: Request, error: RequestValidationError) -> Response:
        return _refusal(422, describe_fault(error.errors()[0], "The request"))

    @app.exception_handler(HTTPException)
    async def refuse_http(_: Request, error: HTTPException) -> Response:
        response = _refusal(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response


def _refusal(status: int, message: str) -> Response:
    return Response(json.dumps({"error": message}), status, media_type="application/json")


class _RequestLimit:
    """Counts the body as it arrives, since a chunked request declares no length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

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
