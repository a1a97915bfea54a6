"""Tokens, with which an account calls over TCP."""

from fastapi import APIRouter

from evenhand.model.accounts import credentials
from evenhand.model.errors import ForbiddenError, InputError, UnknownError
from evenhand.protocol.messages import Token, TokenRequest, Tokens
from evenhand.service.admission import check_name
from evenhand.service.controller import Controller
from evenhand.service.identity import Who


def add_routes(router: APIRouter, controller: Controller) -> None:
    tokens = controller.store.tokens

    @router.post("/tokens")
    async def create_token(request: TokenRequest, caller: Who) -> Token:
        account = request.account or caller.account
        # Otherwise a stolen token could make itself an heir that outlives its revocation.
        if caller.by_token:
            raise ForbiddenError("Tokens are made on the server's machine, through its socket.")
        if account != caller.account and not (caller.is_owner and controller.config.shared):
            raise ForbiddenError("Only a shared server's owner may make another account's token.")
        check_name("name", request.name)
        try:
            credentials(account)
        except ValueError as error:
            raise InputError(f"The account {account!r:.80}: {error}.") from None
        return tokens.create(request.name, account, request.read_only, controller.now())

    @router.get("/tokens")
    async def list_tokens(caller: Who) -> Tokens:
        return Tokens([token for token in tokens.all() if caller.manages(token.account)])

    @router.delete("/tokens/{id}")
    async def revoke_token(id: str, caller: Who) -> Token:
        for token in tokens.all():
            if token.id == id and caller.manages(token.account):
                tokens.revoke(token)
                return token
        raise UnknownError(f"You have no token {id!r:.80}. `evenhand token list` shows the ids.")
