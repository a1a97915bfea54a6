"""Calling an order or a placement score that a researcher wrote."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from evenhand.model.arrays import Floats
from evenhand.model.errors import InputError

if TYPE_CHECKING:
    from evenhand.engine.policy import Rule


def call_rule(rule: Rule, demand: Floats, rows: Floats, extra: Floats) -> Floats:
    """The rule's answer, checked to be one number for each row."""
    returned, name = rule(demand, rows, extra), getattr(rule, "__name__", repr(rule))
    if returned is None:
        raise InputError(f"{name} returned nothing. Add a `return`.")
    answer = np.asarray(returned, dtype=np.float64)
    if answer.shape != (len(rows),):
        raise InputError(
            f"{name} returned an array of shape {answer.shape}. "
            f"Return one number for each of the {len(rows)} rows, for example with sum(axis=1)."
        )
    if np.isnan(answer).any():
        raise InputError(f"{name} returned NaN. Check for a division of zero by zero.")
    return answer
