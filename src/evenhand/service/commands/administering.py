"""Changes to the machines, and tokens."""

from evenhand.model import limits
from evenhand.model.accounts import credentials
from evenhand.model.errors import ForbiddenError, InputError, UnknownError
from evenhand.protocol.cluster import Token, TokenRequest
from evenhand.service.callers import Caller
from evenhand.service.commands.admission import check_name
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.scheduler import Scheduler

_MOST_TOKENS = 1000


class Administering:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._store = controller.store

    def drain(self, names: list[str], reason: str | None, caller: Caller) -> None:
        caller.require_admin("drain a machine")
        check_name("reason", reason)
        self._set_drained(names, reason or "")

    def resume(self, names: list[str], caller: Caller) -> None:
        caller.require_admin("resume a machine")
        self._set_drained(names, None)

    def _set_drained(self, names: list[str], reason: str | None) -> None:
        known = [self._controller.fleet.report(name).machine.name for name in dict.fromkeys(names)]
        self._controller.step(lambda scheduler, now: scheduler.set_drained(known, reason, now))

    def forget(self, names: list[str], caller: Caller) -> None:
        caller.require_admin("forget a machine")
        controller, names = self._controller, list(dict.fromkeys(names))
        for name in names:
            if not controller.fleet.report(name).fault:
                raise InputError(f"{name} is up. Use `evenhand drain` to keep jobs off it.")
            # Leased runs are reported lost by themselves. The others end on the admin's word.
            if controller.leased_runs(name) or any(
                run.moving_to for run in self._store.runs.open(name)
            ):
                raise InputError(f"{name} may still be running jobs. Wait until they are lost.")
        for name in names:
            controller.give_up(name, f"Its host {name} was given up by {caller.account}.")
        controller.step(lambda *_: None)
        controller.reconfigure(controller.fleet.without(names), controller.config)

        def remove(scheduler: Scheduler, _: float) -> None:
            for name in names:
                scheduler.store.machines.remove(name)

        controller.step(remove)

    def create_token(self, request: TokenRequest, caller: Caller) -> Token:
        account, tokens = request.account or caller.account, self._store.tokens
        # Otherwise a stolen token could make another, which would outlive its revocation.
        if caller.by_token:
            raise ForbiddenError("Tokens are made on the server's machine, through its socket.")
        if account != caller.account and not (caller.is_owner and self._controller.config.shared):
            raise ForbiddenError("Only a shared server's owner may make another account's token.")
        check_name("name", request.name)
        if request.expires_in is not None and not 0 < request.expires_in <= limits.MOST_SECONDS:
            raise InputError("The token's life is out of range. Give one above zero, or none.")
        try:
            credentials(account)
        except ValueError as error:
            raise InputError(f"The account {account!r:.80}: {error}.") from None
        if len(tokens.all(account)) >= _MOST_TOKENS:
            raise InputError(
                f"{account} has the most tokens allowed, {_MOST_TOKENS:,}. Revoke one."
            )
        return self._controller.step(lambda _, now: tokens.create(request, account, now))

    def revoke_token(self, id: str, caller: Caller) -> Token:
        tokens = self._store.tokens
        own = tokens.all(caller.account_filter)
        if not (token := next((each for each in own if each.id == id), None)):
            raise UnknownError(
                f"You have no token {id!r:.80}. `evenhand token list` shows the ids."
            )
        self._controller.step(lambda *_: tokens.revoke(token))
        return token
