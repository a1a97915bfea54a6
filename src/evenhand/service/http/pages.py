"""The dashboard and the metrics."""

import asyncio
from collections.abc import Callable
from functools import cache

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST

from evenhand.model.errors import InputError
from evenhand.protocol.market import Prices
from evenhand.protocol.messages import JobFilter, WhyReply
from evenhand.service import metrics
from evenhand.service.http.identity import Who
from evenhand.service.queries.cluster import ClusterQueries
from evenhand.service.queries.jobs import JobQueries
from evenhand.service.queries.why import WhyQueries

_QUEUE_ROWS = 200
_CHART_SECONDS, _CHART_POINTS = 7 * 86400, 2000
_PAGE_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-frame-options": "DENY",
}


def add_pages(
    app: FastAPI,
    cluster: ClusterQueries,
    jobs: JobQueries,
    reasons: WhyQueries,
    prices: Callable[[], Prices],
) -> None:
    @app.get("/", include_in_schema=False)
    async def dashboard(caller: Who, job: str = "") -> Response:
        why: WhyReply | str | None
        try:
            why = await reasons.why(job, caller) if job else None
        except InputError as error:
            why = str(error)
        machines = await cluster.machines(caller)
        overview = await jobs.overview(JobFilter(), caller, _QUEUE_ROWS)
        history = await cluster.share_history(caller, _CHART_SECONDS, _CHART_POINTS)
        shares, market = cluster.shares(), prices()

        def render() -> str:
            from evenhand.report.dashboard import render_dashboard

            return render_dashboard(machines, overview, shares, history, why, market)

        page = await asyncio.to_thread(render)
        return HTMLResponse(page.encode(errors="backslashreplace"), headers=_PAGE_HEADERS)

    @app.get("/plotly.js", include_in_schema=False)
    async def plotly() -> Response:
        headers = {"cache-control": "private, max-age=86400"}
        return Response(
            await asyncio.to_thread(_plotly), headers=headers, media_type="text/javascript"
        )

    @app.get("/metrics", include_in_schema=False)
    async def scrape(caller: Who) -> Response:
        phases, machines = await cluster.unfinished(caller), await cluster.machines(caller)
        text = metrics.exposition(cluster.shares(), machines, phases._asdict())
        return Response(text, media_type=CONTENT_TYPE_LATEST)


@cache
def _plotly() -> bytes:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs()).encode()
