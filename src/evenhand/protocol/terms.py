"""The words and bounds of the routes, for commands that cannot wait for `dataclasses` to load."""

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
    """JSON with the attributes of its dataclass. `inner` are those that are dataclasses too."""
    parts = {name: loosely(content[name]) for name in inner if content[name]}
    return SimpleNamespace(**content | parts)
