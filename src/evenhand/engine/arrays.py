"""The flat arrays that the kernels scan."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]

_Array = TypeVar("_Array", bound=NDArray[Any])

NONE = -1

SHAPE = np.dtype(
    [
        ("first_lane", np.int64),
        # False once the shape is known to fit nowhere: then only a freed machine can take it.
        ("anywhere", np.bool_),
        ("listed", np.bool_),
        # At the last look, it waited and did not fit.
        ("blocked", np.bool_),
        ("last_fit", np.int64),
    ],
    align=True,
)

TERMS = np.dtype([("time_limit", np.float64), ("models", np.int64), ("nodes", np.int64)])
"""What a shape asks for besides amounts. `models` has a bit for each GPU model that will do."""

SITE = np.dtype(
    [
        # A task that could run past this time may have only what is spare. Infinite if unreserved.
        ("until", np.float64),
        ("model", np.int64),
        # Goes up with each task that comes or goes, so that cached scores can tell.
        ("version", np.int64),
        ("first_device", np.int64),
        ("devices", np.int64),
    ]
)

LANE = np.dtype(
    [("user", np.int64), ("shape", np.int64), ("turn", np.int64), ("next", np.int64)], align=True
)

BLOCK = 32
"""Machines in a row whose best is remembered together."""

WINNER = np.dtype(
    [
        ("of_shape", np.int64),
        ("version", np.int64),
        ("is_empty", np.bool_),
        ("cost", np.float64),
        ("left", np.float64),
        ("machine", np.int64),
    ],
    align=True,
)


def with_room(array: _Array, index: int, axis: int = 0) -> _Array:
    """The array itself if `index` is inside it, or else a copy padded with zeros to twice that."""
    if index < array.shape[axis]:
        return array
    padding = list(array.shape)
    padding[axis] = index + 1
    grown: _Array = np.concatenate((array, np.zeros(padding, array.dtype)), axis)  # type: ignore[assignment]
    return grown
