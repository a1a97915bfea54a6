"""What drivers ask of the engine, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple

from evenhand.model.amounts import Amounts
from evenhand.model.errors import InputError
from evenhand.model.units import Seconds


class Demand(NamedTuple):
    """What a task asks for. Tasks with equal demands have the same shape."""

    amounts: Amounts
    time_limit: Seconds | None = None


class Start(NamedTuple):
    task: int
    machines: tuple[str, ...]


Decision = Start


class UnplaceableError(InputError):
    """No machine could hold the task, even if it were empty and up."""


@dataclass(slots=True, eq=False)
class Task:
    """The engine's record of a task. Users, shapes and machines are rows of its arrays."""

    id: int
    user: int
    shape: int
    turn: int
    """Its place in the order of submission."""
    submitted: Seconds
    machines: tuple[int, ...] = ()
    """Empty while it waits."""
