"""The dashboard and the metrics."""

from functools import cache

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST

from evenhand.model.errors import InputError
from evenhand.protocol.messages import JobFilter, WhyReply
from evenhand.service import metrics, views
from evenhand.service.controller import Controller
from evenhand.service.forecasts import Forecasts
from evenhand.service.identity import Who

_QUEUE_ROWS = 200
_CHART_SECONDS, _CHART_POINTS = 7 * 86400, 2000
_PAGE_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-frame-options": "DENY",
}


def add_routes(app: FastAPI, controller: Controller, forecasts: Forecasts) -> None:
    @app.get("/", include_in_schema=False)
    async def dashboard(caller: Who, job: str = "") -> Response:
        from evenhand.report.dashboard import render_dashboard

        why: WhyReply | str | None
        try:
            why = await views.why(controller, forecasts, caller, job) if job else None
        except InputError as error:
            why = str(error)
        now = controller.now()
        samples = controller.store.history.samples(
            now - _CHART_SECONDS, _CHART_SECONDS / _CHART_POINTS
        )
        page = render_dashboard(
            views.machines(controller),
            await views.overview(controller, forecasts, caller, JobFilter(), _QUEUE_ROWS),
            views.shares(controller),
            samples | {now: views.share_of_each_user(controller)},
            why,
            views.prices(controller),
        )
        return HTMLResponse(page.encode(errors="backslashreplace"), headers=_PAGE_HEADERS)

    @app.get("/plotly.js", include_in_schema=False)
    async def plotly() -> Response:
        headers = {"cache-control": "private, max-age=86400"}
        return Response(_plotly(), headers=headers, media_type="text/javascript")

    @app.get("/metrics", include_in_schema=False)
    async def scrape() -> Response:
        phases = controller.store.listing.counts()
        text = metrics.exposition(views.shares(controller), views.machines(controller), phases)
        return Response(text, media_type=CONTENT_TYPE_LATEST)


@cache
def _plotly() -> bytes:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs()).encode()
