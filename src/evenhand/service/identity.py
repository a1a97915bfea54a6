"""Who is calling. On the socket the kernel says, and over TCP a token."""

import asyncio
import base64
import os
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from evenhand.model.accounts import account_name
from evenhand.model.config import Config
from evenhand.model.errors import ForbiddenError
from evenhand.protocol.messages import Job
from evenhand.service.store.tokens import Tokens

_CREDENTIALS = struct.Struct("iII")


@dataclass(frozen=True)
class Caller:
    account: str
    """Empty for a read-only token, which sees what any user sees of others."""
    is_admin: bool = False
    is_owner: bool = False
    """The account that runs the server, which can read its files anyway."""
    by_token: bool = False

    def require_admin(self, action: str) -> None:
        if not self.is_admin:
            raise ForbiddenError(f"Only an admin may {action}.")

    def manages(self, account: str) -> bool:
        return self.is_admin or account == self.account

    def view(self, job: Job) -> Job:
        return job if self.manages(job.account) else replace(job, command=[], detail=None)


class PeerProtocol(H11Protocol):
    """Gives each request on a Unix socket the user id of the process that connected."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        packed = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.app_state = {"uid": _CREDENTIALS.unpack(packed)[1]}


def identify(scope: Scope, config: Config, tokens: Tokens) -> Caller:
    uid, owner = scope["state"].get("uid"), account_name(os.geteuid())
    if uid is not None:
        account = account_name(uid)
    elif not (token := tokens.find(_secret(scope))):
        raise HTTPException(
            401,
            "A valid token is needed. Make one with `evenhand token create` on the server's "
            "machine, and put it in EVENHAND_TOKEN.",
            {"www-authenticate": 'Basic realm="evenhand"'},
        )
    elif not token.read_only:
        account = token.account
    elif scope["method"] == "GET" or scope["path"] == "/v1/wait":
        return Caller("", by_token=True)
    else:
        raise HTTPException(403, "This token is read-only. Use another.")
    if account != owner and not config.shared:
        raise HTTPException(403, f"This server is {owner}'s own. To share it, set shared = true.")
    return Caller(account, account in (owner, *config.admins), account == owner, uid is None)


def _secret(scope: Scope) -> str:
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip()
    # A browser repeats a password on requests that other sites cause, so it may only read.
    if scheme.lower() == "basic" and scope["method"] == "GET":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return ""


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Who = Annotated[Caller, Depends(_caller)]
