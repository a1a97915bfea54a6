"""What drivers ask of the engine, and what it answers."""

from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, final

from evenhand.model.amounts import Amounts
from evenhand.model.units import Seconds

Devices = tuple[int, ...]


class Where(NamedTuple):
    """The machines that a task may use. `only` and `avoid` are lists of hosts, like `gpu[1-4]`."""

    partitions: tuple[str, ...] = ()
    constraint: str = ""
    only: str = ""
    avoid: str = ""
    is_exclusive: bool = False


ANYWHERE: Final = Where()


def where_of(row: Sequence[Any]) -> Where:
    """A `Where` from its JSON form."""
    where = Where(tuple(row[0]), row[1], row[2], row[3], row[4])
    return ANYWHERE if where == ANYWHERE else where


class Demand(NamedTuple):
    """What a task asks for. A gang asks for the amounts on each of `nodes` machines, at once."""

    amounts: Amounts
    time_limit: Seconds | None = None
    gpu_models: tuple[str, ...] = ()
    nodes: int = 1
    where: Where = ANYWHERE
    is_spare: bool = False
    """It runs only on what other tasks leave idle."""
    owner: int = 0
    """Set by the engine, where a rule makes one user's task fit where another's does not."""
    qos: str = ""
    """Only the policy `slurm` gives it a meaning."""


class Boost(NamedTuple):
    """A bid for more weight."""

    user: str
    per_hour: float
    until: Seconds


def bought_boost(user: str, credits: float, duration: Seconds, now: Seconds) -> Boost:
    return Boost(user, credits * 3600 / duration, now + duration)


@final
class Start:
    """Start a task. `devices` has its GPUs on each machine, from 0, or is empty if it has none.

    Not a named tuple, since making one takes as long as the decision does.
    """

    def __init__(
        self, task: int, machines: tuple[str, ...], devices: tuple[Devices, ...] = ()
    ) -> None:
        self.task = task
        self.machines = machines
        self.devices = devices

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Start) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"Start({self.task}, {self.machines}, {self.devices})"


class Evict(NamedTuple):
    """End a task by the time `by`. It holds its resources until reported finished or requeued."""

    task: int
    by: Seconds
    cause: Literal["share", "spare", "window"] = "share"


Purpose = Literal["drain", "room", "empty"]


class Migrate(NamedTuple):
    """Move a running task. It holds room on both machines until the move is reported ended."""

    task: int
    source: str
    target: str
    purpose: Purpose


Decision = Start | Evict | Migrate
