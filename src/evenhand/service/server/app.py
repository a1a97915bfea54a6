"""The commands and queries, each behind its route. Handlers are coroutines, on the one loop."""

from collections.abc import Callable

from fastapi import APIRouter, FastAPI

from evenhand.protocol.cluster import Reloaded
from evenhand.protocol.messages import Refusal
from evenhand.service.commands.administering import Administering
from evenhand.service.commands.changing import Changing
from evenhand.service.commands.editing import Editing
from evenhand.service.commands.stepping import Stepping
from evenhand.service.commands.submitting import Submitting
from evenhand.service.commands.windows import WindowCommands
from evenhand.service.dashboard import routes as dashboard_routes
from evenhand.service.dashboard.pages import Pages
from evenhand.service.guests import routes as guest_routes
from evenhand.service.guests.commands import GuestCommands
from evenhand.service.http import job_routes, rule_routes, server_routes
from evenhand.service.http.gate import add_gate
from evenhand.service.http.identity import identify
from evenhand.service.market import routes as market_routes
from evenhand.service.market.commands import MarketCommands
from evenhand.service.queries.cluster import ClusterQueries
from evenhand.service.queries.forecasts import Forecasts
from evenhand.service.queries.history import HistoryQueries
from evenhand.service.queries.jobs import JobQueries
from evenhand.service.queries.logs import LogQueries
from evenhand.service.queries.rules import RuleQueries
from evenhand.service.queries.search import SearchQueries
from evenhand.service.queries.why import WhyQueries
from evenhand.service.server.core import Core

_DESCRIPTION = (
    "On the Unix socket, the caller's account is who calls. Over TCP, send a bearer token. "
    "A submission, grant or boost that repeats an `Idempotency-Key` header is carried out once."
)


def create_app(core: Core, reload: Callable[[], Reloaded], stop: Callable[[], None]) -> FastAPI:
    controller, readers, store = core.controller, core.readers, core.controller.store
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
    add_gate(
        app, lambda scope: identify(scope, controller.config, store.tokens), store.database.describe
    )
    refused = {"model": Refusal, "description": "Not carried out."}
    v1 = APIRouter(prefix="/v1", responses={"4XX": refused, 503: refused})

    forecasts, cluster = Forecasts(controller), ClusterQueries(controller, readers)
    jobs = JobQueries(controller, readers, forecasts)
    reasons = WhyQueries(controller, readers, forecasts)
    admin, market = Administering(controller), MarketCommands(controller, readers, core.market)
    job_routes.add_commands(v1, Submitting(controller, readers), Changing(controller, readers))
    job_routes.add_edits(v1, Editing(controller, readers))
    job_routes.add_steps(v1, Stepping(controller, readers))
    job_routes.add_queries(v1, jobs, reasons, LogQueries(controller))
    job_routes.add_search(v1, SearchQueries(controller, readers, forecasts))
    server_routes.add_history(v1, cluster, HistoryQueries(controller, readers))
    guest_routes.add_routes(v1, GuestCommands(controller, core.hosting))
    market_routes.add_routes(v1, market)
    server_routes.add_tokens(v1, cluster, admin)
    server_routes.add_machines(v1, cluster, admin)
    rule_routes.add_routes(v1, RuleQueries(controller, readers), WindowCommands(controller))
    server_routes.add_server(v1, cluster, reload, stop)
    app.include_router(v1)
    server_routes.add_metrics(app, cluster)
    dashboard_routes.add_routes(app, Pages(controller, readers, market))
    return app
