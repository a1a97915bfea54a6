"""Who is calling. On the socket the kernel says, and over TCP a token."""

import base64
import os
import time
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from evenhand.model.accounts import account_name
from evenhand.model.config import Config
from evenhand.protocol.cluster import Token
from evenhand.protocol.terms import KEY_HEADER
from evenhand.service.callers import Caller
from evenhand.service.store.access import Tokens

_NAME_SECONDS = 2


def identify(scope: Scope, config: Config, tokens: Tokens) -> Caller:
    uid = scope["state"].get("uid")
    owner = _name(os.geteuid())
    headers = Headers(scope=scope)
    by_kernel = scope["state"].get("account") if uid is None else _name(uid)
    if by_kernel is not None:
        account = by_kernel
    elif not (token := _valid(tokens.find(_secret(headers, scope["method"])))).read_only:
        account = token.account
    elif scope["method"] == "GET" or scope["path"] in ("/v1/wait", "/v1/search"):
        return Caller("", by_token=True)
    else:
        raise HTTPException(403, "This token is read-only. Use another.")
    if account != owner and not config.shared:
        raise HTTPException(403, f"This server is {owner}'s own. To share it, set shared = true.")
    is_admin = account in (owner, *config.admins)
    return Caller(account, is_admin, account == owner, by_kernel is None, headers.get(KEY_HEADER))


def _name(uid: int) -> str:
    return _remembered_name(uid, time.monotonic() // _NAME_SECONDS)


@lru_cache(4096)
def _remembered_name(uid: int, period: float) -> str:
    """An account's name, cached for a `period`, since a look-up may block on a directory server."""
    return account_name(uid)


def _valid(token: Token | None) -> Token:
    if token and not (token.expires and token.expires <= time.time()):
        return token
    raise HTTPException(
        401,
        f"{'This token has expired. ' * bool(token)}A valid token is needed. Make one with "
        "`evenhand token create` on the server's machine, and put it in EVENHAND_TOKEN.",
        {"www-authenticate": 'Basic realm="evenhand"'},
    )


def _secret(headers: Headers, method: str) -> str:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # A browser repeats a password on requests that other sites cause, so it may only read.
    if scheme.lower() == "basic" and method == "GET":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return ""


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Who = Annotated[Caller, Depends(_caller)]
