"""Balances, grants, and boosts in the queue."""

from typing import Annotated

from fastapi import APIRouter, Query

from evenhand.engine.tasks import bought_boost
from evenhand.model import limits
from evenhand.model.config import MarketConfig
from evenhand.model.errors import ForbiddenError, InputError
from evenhand.model.units import format_duration
from evenhand.protocol import market as api
from evenhand.service import views
from evenhand.service.admission import check_name
from evenhand.service.controller import Controller
from evenhand.service.identity import Caller, Who
from evenhand.service.store.database import storable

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
        check_credits(request.credits)
        user = storable(request.user)
        owned = sum(store.credits.balance(user, market_of(controller), controller.now()))
        limits.CREDITS.check(owned + request.credits, f"The balance of {user}")
        with controller.step() as now:
            note = f"by {caller.account}"
            controller.lifecycle.desk.post(user, "grant", (request.credits, 0), None, note, now)
        return _statement(controller, user, 20)

    @router.post("/boost")
    async def boost(request: api.BoostRequest, caller: Who) -> api.Boosted:
        user, lifecycle = (
            payer(controller, caller, request.user, request.credits),
            controller.lifecycle,
        )
        if not _SHORTEST_BOOST <= request.duration <= limits.MOST_SECONDS:
            raise InputError("The duration is out of range. Boost for a minute or more.")
        if lifecycle.engine.policy.order == "submission":
            raise InputError(f"The policy {lifecycle.engine.policy.name} has no weights to boost.")
        with controller.step() as now:
            bought = bought_boost(user, request.credits, request.duration, now)
            note = f"boost for {format_duration(request.duration)}"
            lifecycle.desk.post(user, "charge", (-request.credits, 0), None, note, now)
            store.credits.add_boost(bought, now)
            lifecycle.engine.boost(bought, now)
        factor = next(each.boost for each in views.shares(controller).users if each.user == user)
        return api.Boosted(factor, bought.until, _statement(controller, user, 1).balance)


def market_of(controller: Controller) -> MarketConfig:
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


def payer(controller: Controller, caller: Caller, user: str | None, credits: int) -> str:
    """Nothing is awaited between this check and the spending, so no request comes between."""
    check_credits(credits)
    if controller.config.shared and user not in (None, caller.account):
        raise ForbiddenError("Nobody spends another's credits. Leave --user out.")
    check_name("user", user)
    user = storable(user or caller.account)
    balance, _ = controller.store.credits.balance(user, market_of(controller), controller.now())
    if credits > balance:
        raise InputError(
            f"That costs {credits:,} credits, and the balance of {user} is {balance:,}. Spend less."
        )
    return user


def check_credits(credits: int) -> None:
    if not 0 < credits <= limits.CREDITS.most:
        raise InputError(f"The credits are out of range. Give 1 to {limits.CREDITS.most:,}.")
