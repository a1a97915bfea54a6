"""The JSON of the market's routes. Credits are whole numbers."""

from dataclasses import dataclass, field
from typing import Literal

from evenhand.model.explanation import Forecast

EntryKind = Literal["grant", "hold", "charge", "refund"]


@dataclass(frozen=True)
class Stage:
    command: list[str]
    work: float
    """An estimate of its CPU seconds."""
    machine: str | None = None
    """It may be left out if the market has only one."""
    cpu: float = 1.0
    """How many CPUs it can keep busy."""
    memory: float = float(1 << 30)


@dataclass(frozen=True)
class PipelineSubmission:
    stages: list[Stage]
    budget: int
    folder: str
    environment: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    user: str | None = None
    """Only on a personal server, where all users are one account."""
    umask: int = 0o022


@dataclass(frozen=True)
class QuoteRequest:
    stages: list[Stage]
    budget: int | None = None
    deadline: float | None = None
    """Seconds from now. Give this or the budget."""


@dataclass(frozen=True)
class Quote:
    budget: int
    cost: int
    seconds: float


@dataclass(frozen=True)
class Price:
    machine: str
    price: int
    """The sum of the bids of the stages that run there. To bid as much is to get half."""
    cpu: int
    memory: float
    running: int
    waiting: int
    reason: str | None
    """Why it cannot be used."""


@dataclass(frozen=True)
class Prices:
    machines: list[Price]


@dataclass(frozen=True)
class Entry:
    time: float
    kind: EntryKind
    change: int
    held_change: int
    job: str | None
    note: str


@dataclass(frozen=True)
class Statement:
    user: str
    enabled: bool
    balance: int
    held: int
    """Set aside for pipelines, and not in the balance."""
    entries: list[Entry]
    """The latest, oldest first."""


@dataclass(frozen=True)
class Grant:
    user: str
    credits: int


@dataclass(frozen=True)
class BoostRequest:
    credits: int
    duration: float
    user: str | None = None
    """Only on a personal server."""


@dataclass(frozen=True)
class BoostedJob:
    id: str
    name: str
    without: Forecast
    boosted: Forecast


@dataclass(frozen=True)
class BoostPreview:
    factor: float
    jobs: list[BoostedJob]
    """The user's first 20 in line, or the one that was named."""


@dataclass(frozen=True)
class Boosted:
    factor: float
    """For now. It falls as others bid."""
    until: float
    balance: int
