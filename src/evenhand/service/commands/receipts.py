"""Carrying out a request once, however often it is sent."""

import json
from typing import Any, Generic, TypeVar

from evenhand.model.errors import ConflictError
from evenhand.protocol.decoding import decode
from evenhand.protocol.terms import check_key
from evenhand.service.callers import Caller
from evenhand.service.scheduling.controller import Change, Controller
from evenhand.service.scheduling.scheduler import Scheduler

KEPT_SECONDS = 7 * 86400
_INCIDENTAL = "environment", "rlimits", "window", "stdin", "begin"

_Reply = TypeVar("_Reply")


class Receipt(Generic[_Reply]):
    """Stores a request's reply under its idempotency key.

    Await nothing between `earlier` and `step`, so that a repeat cannot come between them.
    """

    def __init__(
        self, controller: Controller, caller: Caller, request: object, kind: type[_Reply]
    ) -> None:
        self._controller, self._kind = controller, kind
        self._account, self._key = caller.account, caller.request_key
        if self._key is not None:
            check_key(self._key)
            self._request = json.dumps([kind.__name__, request], default=_compared_fields)

    def earlier(self) -> _Reply | None:
        receipts = self._controller.store.receipts
        if not (self._key and (found := receipts.find(self._account, self._key, self._request))):
            return None
        reply, is_same = found
        if not is_same:
            raise ConflictError(
                f"The idempotency key {self._key!r} was used for another request. Use a new one."
            )
        return decode(self._kind, json.loads(reply))

    def step(self, change: Change[_Reply]) -> _Reply:
        def recorded(scheduler: Scheduler, now: float) -> _Reply:
            reply = change(scheduler, now)
            if self._key:
                text = json.dumps(reply, default=vars)
                scheduler.store.receipts.add(self._account, self._key, self._request, text, now)
            return reply

        return self._controller.step(recorded)


def _compared_fields(request: object) -> dict[str, Any]:
    """The fields that a repeat must match. Those that vary by shell or by time are left out."""
    return {key: value for key, value in vars(request).items() if key not in _INCIDENTAL and value}
