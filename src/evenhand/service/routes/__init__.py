"""The HTTP routes. Handlers are coroutines, so that all state is touched on one thread."""

from collections.abc import Callable

from fastapi import APIRouter, FastAPI

from evenhand.protocol.messages import Refusal, Reloaded
from evenhand.service.controller import Controller
from evenhand.service.forecasts import Forecasts
from evenhand.service.identity import identify
from evenhand.service.refusals import add_refusals
from evenhand.service.routes import (
    admin,
    credits,
    guests,
    history,
    jobs,
    logs,
    market,
    pages,
    tokens,
)

_DESCRIPTION = (
    "On the Unix socket, the caller's account is who calls. Over TCP, send a bearer token."
)


def create_app(
    controller: Controller, reload: Callable[[], Reloaded], stop: Callable[[], None]
) -> FastAPI:
    app = FastAPI(
        title="evenhand",
        description=_DESCRIPTION,
        version="1",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    add_refusals(app, lambda scope: identify(scope, controller.config, controller.store.tokens))
    refused = {"model": Refusal, "description": "Not carried out."}
    v1 = APIRouter(prefix="/v1", responses={"4XX": refused, 503: refused})
    forecasts = Forecasts(controller)
    jobs.add_routes(v1, controller, forecasts)
    for group in (logs, history, guests, credits, market, tokens):
        group.add_routes(v1, controller)
    admin.add_routes(v1, controller, reload, stop)
    app.include_router(v1)
    pages.add_routes(app, controller, forecasts)
    return app
