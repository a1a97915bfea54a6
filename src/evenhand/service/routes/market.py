"""Credits, and what they buy: pipelines in the market and boosts in the queue."""

import asyncio
import math
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query

from evenhand.engine.boosts import Boost
from evenhand.market import auction
from evenhand.model import limits
from evenhand.model.config import MarketConfig
from evenhand.model.errors import ForbiddenError, InputError, ServiceError, located, suggest
from evenhand.model.units import format_amount, format_duration
from evenhand.protocol import market as api
from evenhand.protocol.messages import Accepted, Submission
from evenhand.service import views
from evenhand.service.admission import check_name, check_submission
from evenhand.service.controller import Controller
from evenhand.service.identity import Caller, Who
from evenhand.service.store.database import storable
from evenhand.service.venues import Venues

_SHORTEST_BOOST = 60


def add_routes(router: APIRouter, controller: Controller) -> None:
    store = controller.store

    @router.get("/credits")
    async def credits(
        caller: Who, user: str | None = None, limit: Annotated[int, Query(ge=1, le=100_000)] = 20
    ) -> api.Statement:
        if user not in (None, caller.account):
            caller.require_admin("see another user's credits")
        return _statement(controller, storable(user or caller.account), limit)

    @router.post("/credits")
    async def grant(request: api.Grant, caller: Who) -> api.Statement:
        caller.require_admin("grant credits")
        check_name("user", request.user)
        _check_credits(request.credits)
        user = storable(request.user)
        owned = sum(store.credits.balance(user, _market(controller), controller.now()))
        limits.CREDITS.check(owned + request.credits, f"The balance of {user}")
        with controller.step() as now:
            note = f"by {caller.account}"
            controller.lifecycle.desk.post(user, "grant", (request.credits, 0), None, note, now)
        return _statement(controller, user, 20)

    @router.post("/boost")
    async def boost(request: api.BoostRequest, caller: Who) -> api.Boosted:
        user, lifecycle = (
            _payer(controller, caller, request.user, request.credits),
            controller.lifecycle,
        )
        if not _SHORTEST_BOOST <= request.duration <= limits.MOST_SECONDS:
            raise InputError("The duration is out of range. Boost for a minute or more.")
        if lifecycle.engine.policy.order == "submission":
            raise InputError(f"The policy {lifecycle.engine.policy.name} has no weights to boost.")
        with controller.step() as now:
            bought = Boost(user, request.credits * 3600 / request.duration, now + request.duration)
            note = f"boost for {format_duration(request.duration)}"
            lifecycle.desk.post(user, "charge", (-request.credits, 0), None, note, now)
            store.credits.add_boost(bought, now)
            lifecycle.engine.boost(bought, now)
        factor = next(each.boost for each in views.shares(controller).users if each.user == user)
        return api.Boosted(factor, bought.until, _statement(controller, user, 1).balance)

    @router.post("/market/pipelines")
    async def submit_pipeline(request: api.PipelineSubmission, caller: Who) -> Accepted:
        user = _payer(controller, caller, request.user, request.budget)
        stages = _admitted(controller, request.stages)
        _check_budget(request.budget, stages)
        submission = Submission(
            command=[word for stage in stages for word in stage.command],
            folder=request.folder,
            environment=request.environment,
            resources={},
            time_limit=_market(controller).longest_stage,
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
        return await asyncio.to_thread(_quote, request, _steps(stages), others, venues)

    @router.get("/market/prices")
    async def prices() -> api.Prices:
        _market(controller)
        return views.prices(controller)


def _market(controller: Controller) -> MarketConfig:
    if not controller.config.market:
        raise InputError(
            "The market is off, so the balance is 0. An admin adds [market] to turn it on."
        )
    return controller.config.market


def _statement(controller: Controller, user: str, limit: int) -> api.Statement:
    config, ledger, now = controller.config.market, controller.store.credits, controller.now()
    if not config or not user:
        return api.Statement(user, bool(config), 0, 0, [])
    balance, held = ledger.balance(user, config, now)
    return api.Statement(user, True, balance, held, ledger.entries(user, config, now, limit))


def _payer(controller: Controller, caller: Caller, user: str | None, credits: int) -> str:
    """Nothing is awaited between this check and the spending, so no request comes between."""
    _check_credits(credits)
    if controller.config.shared and user not in (None, caller.account):
        raise ForbiddenError("Nobody spends another's credits. Leave --user out.")
    check_name("user", user)
    user = storable(user or caller.account)
    balance, _ = controller.store.credits.balance(user, _market(controller), controller.now())
    if credits > balance:
        raise InputError(
            f"That costs {credits:,} credits, and the balance of {user} is {balance:,}. Spend less."
        )
    return user


def _check_credits(credits: int) -> None:
    if not 0 < credits <= limits.CREDITS.most:
        raise InputError(f"The credits are out of range. Give 1 to {limits.CREDITS.most:,}.")


def _check_budget(budget: int, stages: list[api.Stage]) -> None:
    _check_credits(budget)
    if budget < (least := auction.least_budget(_steps(stages))):
        raise InputError(f"Each machine needs a bid. Give a budget of {least} or more.")


def _steps(stages: list[api.Stage]) -> list[auction.Step]:
    return [auction.Step(each.machine or "", each.work, each.cpus, each.memory) for each in stages]


def _admitted(controller: Controller, stages: list[api.Stage]) -> list[api.Stage]:
    if not _market(controller).machines:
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
            if not all(1e-3 <= each <= limits.MOST_SECONDS for each in (stage.work, stage.cpus)):
                raise InputError("work or cpus is out of range. Give 0.001 or more.")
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
