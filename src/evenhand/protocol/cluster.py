"""The JSON of the routes about shares, machines, guests, tokens and the server itself."""

from dataclasses import dataclass, field
from typing import Literal

from evenhand.model.guests import GuestAccess
from evenhand.model.machines import Safeguard
from evenhand.model.outsiders import Outsider
from evenhand.protocol.messages import Job


@dataclass(frozen=True)
class Share:
    user: str
    team: str | None
    weight: float
    running: int
    waiting: int
    held: dict[str, float]
    counted: dict[str, float]
    """`held`, with GPUs weighted by model if the policy does that."""
    dominant_resource: str | None
    share: float
    """The fraction of the dominant resource that is counted, before dividing by the weight."""
    past_share: float | None
    """The same of the decayed mean, if the policy keeps one."""
    boost: float = 1.0
    """The factor, already in `weight`, that the user has bought."""
    spare_running: int = 0
    spare_waiting: int = 0
    """Preemptible jobs, which count in none of the other figures."""


@dataclass(frozen=True)
class Team:
    team: str
    parent: str | None
    weight: float
    members: list[str]


@dataclass(frozen=True)
class Shares:
    policy: str
    capacity: dict[str, float]
    users: list[Share]
    teams: list[Team]
    """As configured."""


@dataclass(frozen=True)
class MachineStatus:
    machine: str
    state: Literal["up", "draining", "drained", "down"]
    reason: str | None
    capacity: dict[str, float]
    held: dict[str, float]
    gpu_model: str | None
    running: int
    limits: str | None
    """What holds jobs to their requests."""
    outsiders: list[Outsider]
    safeguards: list[Safeguard] = field(default_factory=list)
    """Those that are in force."""
    warnings: list[str] = field(default_factory=list)
    """What is wrong with it, short of being down."""
    partitions: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    windows: list[str] = field(default_factory=list)
    """Those that have not ended."""


@dataclass(frozen=True)
class Machines:
    machines: list[MachineStatus]


@dataclass(frozen=True)
class MachineChange:
    machines: list[str]
    reason: str | None = None


@dataclass(frozen=True)
class GuestStatus:
    job: Job
    lease_ends: float | None
    access: GuestAccess | None
    """While it runs, for its owner and admins."""


@dataclass(frozen=True)
class GuestOffer:
    images: list[str]
    flavours: dict[str, dict[str, float]]


@dataclass(frozen=True)
class ConsolidationRequest:
    dry_run: bool = False


@dataclass(frozen=True)
class Move:
    id: str
    name: str
    user: str
    source: str
    target: str
    purpose: Literal["drain", "room", "empty"]


@dataclass(frozen=True)
class Moves:
    moves: list[Move]


@dataclass(frozen=True)
class Size:
    cpu: float | None
    memory: float | None
    time: float | None


@dataclass(frozen=True)
class UsageRow:
    """The finished jobs of one user that have the same name and request."""

    user: str
    name: str
    jobs: int
    out_of_memory: int
    out_of_time: int
    asked: Size
    used: Size
    """The most that any of them used. For CPUs, the mean over its run."""
    suggested: Size


@dataclass(frozen=True)
class Usage:
    since: float
    rows: list[UsageRow]


@dataclass(frozen=True)
class TokenRequest:
    name: str
    account: str | None = None
    read_only: bool = False
    expires_in: float | None = None
    """In seconds. By default it never expires."""


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    account: str
    read_only: bool
    created: float
    secret: str | None = None
    """Given once, when the token is made."""
    expires: float | None = None


@dataclass(frozen=True)
class Tokens:
    tokens: list[Token]


@dataclass(frozen=True)
class Health:
    faults: list[str]
    """Why the server cannot store or start jobs, each with its fix."""


@dataclass(frozen=True)
class Reloaded:
    changed: list[str]
    """The keys of the configuration that differ."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Stopped:
    running: int
    """Jobs that carry on without the server."""
    waiting: int
