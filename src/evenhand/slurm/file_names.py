"""Slurm's `%` patterns in the names of files."""

import re
from collections.abc import Mapping

NO_POSITION = 4294967294
"""What `%a` is outside an array."""
_FIELD = r"%([0-9]*)(.?)"


def filled_in(pattern: str, values: Mapping[str, object]) -> str:
    """Replace each `%` field by its value. An unknown one stays, and so do all if it has a `\\`."""

    def value(field: re.Match[str]) -> str:
        return _padded(str(values[field[2]]), field) if field[2] in values else field[0]

    if "\\" in pattern:
        return _unescaped(pattern)
    return re.sub(_FIELD, lambda field: "%" if field[0] == "%%" else value(field), pattern)


def for_the_server(pattern: str, *, is_array: bool) -> str:
    """Translate the pattern of a script's input or output to evenhand's own notation."""
    known = {"s": "batch"} | ({} if is_array else {"a": str(NO_POSITION)})

    def translated(field: re.Match[str]) -> str:
        if field[2] in known:
            return known[field[2]]
        if field[2] and field[2] in "jJAaxuNnt":
            return f"%{min(int(field[1][:9] or 0), 9) or ''}{field[2].replace('j', 'J')}"
        return field[0] if field[0] == "%%" else field[0].replace("%", "%%")

    if "\\" in pattern:
        return _unescaped(pattern).replace("%", "%%")
    return re.sub(_FIELD, translated, pattern)


def _unescaped(pattern: str) -> str:
    return re.sub(r"\\(\\?)", r"\1", pattern)


def _padded(text: str, field: re.Match[str]) -> str:
    return text.zfill(min(int(field[1][:9] or 0), 10)) if text.isdigit() else text
