"""The routes' constants and literal types, for commands that avoid importing `dataclasses`."""

import re
from types import SimpleNamespace
from typing import Any, Literal

from evenhand.model.errors import InputError

State = Literal["waiting", "running", "done", "failed", "cancelled"]
Occasion = Literal["start", "end", "fail", "limit"]
RequeueCause = Literal["timeout", "lost"]

UNFINISHED: tuple[State, ...] = ("waiting", "running")

KEY_HEADER = "idempotency-key"
CHANNEL_PROTOCOL = "evenhand-channel"
LONGEST_POLL = 30.0
LONGEST_PAGE = 1000


def check_key(key: str) -> None:
    if not re.fullmatch(r"[!-~]{1,200}", key):
        raise InputError("The idempotency key is not 1 to 200 ASCII signs without spaces.")


def loosely(content: dict[str, Any], *inner: str) -> Any:
    """A JSON object with its keys as attributes. `inner` names the nested ones to convert too."""
    parts = {name: loosely(content[name]) for name in inner if content[name]}
    return SimpleNamespace(**content | parts)
