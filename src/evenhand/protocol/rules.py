"""The JSON of partitions and windows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Partition:
    partition: str
    is_default: bool
    machines: list[str]
    default_time_limit: float | None
    max_time_limit: float | None
    users: list[str]
    teams: list[str]
    """With no users or teams, it is open to everyone."""


@dataclass(frozen=True)
class Partitions:
    partitions: list[Partition]
    default_time_limit: float | None = None
    max_time_limit: float | None = None
    """Where no partition has its own."""


@dataclass(frozen=True)
class WindowRequest:
    window: str
    machines: list[str]
    """Names, ranges such as `gpu[1-4]`, or `ALL`."""
    start: float
    end: float
    team: str | None = None
    """With none, it is for maintenance."""
    reason: str | None = None
    evict: bool = True


@dataclass(frozen=True)
class MachineWindow:
    window: str
    machines: list[str]
    start: float
    end: float
    team: str | None
    reason: str | None
    evict: bool
    is_configured: bool
    """It is in evenhand.toml, and is removed there."""
    in_the_way: list[str] = field(default_factory=list)
    """Up to 100 running jobs whose time limits do not end before it."""


@dataclass(frozen=True)
class Windows:
    windows: list[MachineWindow]
