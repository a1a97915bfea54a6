"""Pipelines in the market, their quotes and the machines' prices."""

import asyncio
import math
from dataclasses import replace

from fastapi import APIRouter

from evenhand.market import auction
from evenhand.model import limits
from evenhand.model.errors import InputError, ServiceError, located, suggest
from evenhand.model.units import format_amount, format_duration
from evenhand.protocol import market as api
from evenhand.protocol.messages import Accepted, Submission
from evenhand.service import views
from evenhand.service.admission import check_submission
from evenhand.service.controller import Controller
from evenhand.service.desk import step_of
from evenhand.service.identity import Who
from evenhand.service.routes.credits import check_credits, market_of, payer
from evenhand.service.venues import Venues


def add_routes(router: APIRouter, controller: Controller) -> None:
    store = controller.store

    @router.post("/market/pipelines")
    async def submit_pipeline(request: api.PipelineSubmission, caller: Who) -> Accepted:
        user = payer(controller, caller, request.user, request.budget)
        stages = _admitted(controller, request.stages)
        _check_budget(request.budget, stages)
        submission = Submission(
            command=[word for stage in stages for word in stage.command],
            folder=request.folder,
            environment=request.environment,
            resources={},
            time_limit=market_of(controller).max_stage_time,
            name=request.name or "pipeline",
            user=user,
            umask=request.umask,
        )
        check_submission(submission)
        if not store.has_room():
            raise ServiceError(views.DISK_FULL)
        with controller.step() as now:
            one_by_one = range(len(stages)), 1
            number = controller.lifecycle.add(submission, caller.account, one_by_one, (), now)
            store.pipelines.set_stages(number, stages)
            controller.lifecycle.desk.open(number, user, request.budget, now)
        return Accepted(str(number))

    @router.post("/market/quote")
    async def quote(request: api.QuoteRequest) -> api.Quote:
        stages = _admitted(controller, request.stages)
        if (request.budget is None) == (request.deadline is None):
            raise InputError("A quote is for a budget or for a deadline. Give one of them.")
        if request.budget is not None:
            _check_budget(request.budget, stages)
        elif not 0 < (request.deadline or 0) <= limits.MOST_SECONDS:
            raise InputError("The deadline is out of range. Give a time above zero.")
        others = [each.entrant for each in controller.lifecycle.desk.positions(controller.now())]
        venues = Venues(controller.fleet, controller.config).of
        return await asyncio.to_thread(_quote, request, list(map(step_of, stages)), others, venues)

    @router.get("/market/prices")
    async def prices() -> api.Prices:
        market_of(controller)
        return views.prices(controller)


def _check_budget(budget: int, stages: list[api.Stage]) -> None:
    check_credits(budget)
    if budget < (least := auction.least_budget(list(map(step_of, stages)))):
        raise InputError(f"Each machine needs a bid. Give a budget of {least} or more.")


def _admitted(controller: Controller, stages: list[api.Stage]) -> list[api.Stage]:
    if not market_of(controller).machines:
        raise InputError("The market has no machines. An admin lists them in market.machines.")
    if not stages:
        raise InputError("The pipeline has no stages. Add one.")
    limits.STAGES.check(len(stages), "The pipeline")
    venues, admitted = Venues(controller.fleet, controller.config), []
    for number, stage in enumerate(stages, start=1):
        name = stage.machine or (next(iter(venues.of)) if len(venues.of) == 1 else "")
        with located(f"stages[{number}]"):
            if name not in venues.of:
                raise InputError(
                    f"the market has no machine {name!r:.80}. {suggest(name, venues.of)}"
                )
            if name in venues.faults:
                raise InputError(f"{name} cannot be used. {venues.faults[name]}")
            if not stage.command or not stage.command[0]:
                raise InputError("there is no command. Add one.")
            if not all(1e-3 <= each <= limits.MOST_SECONDS for each in (stage.work, stage.cpu)):
                raise InputError("work or cpu is out of range. Give 0.001 or more.")
            if not 1 <= stage.memory <= (most := venues.of[name].memory):
                raise InputError(
                    f"the market has {format_amount(most, True)} of memory on {name}. "
                    "Ask for some, and no more."
                )
        admitted.append(replace(stage, machine=name))
    return admitted


def _quote(
    request: api.QuoteRequest,
    steps: list[auction.Step],
    others: list[auction.Entrant],
    venues: dict[str, auction.Venue],
) -> api.Quote:
    most = limits.CREDITS.most
    budget = request.budget or auction.budget_for(
        others, steps, request.deadline or 0, venues, most
    )
    seconds, cost = auction.forecast(others, steps, budget or most, venues)
    if seconds == math.inf:
        raise InputError("It would wait behind a stage that needs more memory than the market has.")
    if not budget:
        raise InputError(
            f"No budget meets that deadline. The soonest is {format_duration(seconds)}."
        )
    return api.Quote(budget, cost, seconds)
