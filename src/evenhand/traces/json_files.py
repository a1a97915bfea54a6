"""JSON exports, checked against the parts of their schema that are read."""

import json
from typing import Any

from evenhand.model.errors import InputError


def load_json(text: str, source: str) -> dict[str, Any]:
    try:
        return json.loads(text, object_hook=_simplified)  # type: ignore[no-any-return]
    except json.JSONDecodeError as error:
        place = f"{source}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON ({error.msg}). Export it again.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{source} is not JSON that can be read. Export it again.") from None


def _simplified(content: dict[str, Any]) -> Any:
    """Since 23.02, Slurm wraps numbers that may be unset. Steps are most of its output."""
    if content.keys() == {"set", "infinite", "number"}:
        return content["number"] if content["set"] and not content["infinite"] else None
    content.pop("steps", None)
    return content
