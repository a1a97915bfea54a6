"""Slurm's notation for the tasks of an array."""

import re

from evenhand.model import limits
from evenhand.model.errors import InputError

_NUMBER = r"\s*([0-9]{1,15})\s*"
_PART = re.compile(rf"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER})?)?")


def parse_array(text: str) -> tuple[list[int], int | None]:
    """The positions in `0-99:2,200%4`, and how many may be in line or running at once."""
    parts, percent, at_once = text.strip().removeprefix("[").removesuffix("]").partition("%")
    matches = [_PART.fullmatch(part) for part in parts.split(",")]
    if not all(matches) or (percent and not (re.fullmatch(_NUMBER, at_once) and int(at_once))):
        raise InputError(f"The array {text!r:.80} is not like 0-99, 1,5,9, 0-99:2 or 0-99%4.")
    ranges = []
    for match in filter(None, matches):
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise InputError(f"The array's {match[0]!r} is empty. Count upwards, by 1 or more.")
        ranges.append(range(first, last + 1, step))
    limits.ARRAY_TASKS.check(sum(map(len, ranges)), "The array")
    return sorted(set().union(*ranges)), int(at_once) if percent else None
