"""Virtual machines. A guest is a job whose time limit is its lease."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Guest:
    image: str | None = None
    flavour: str | None = None
    """By default, the smallest that holds the job's resources and `disk`."""
    disk: float = 0
    ssh_keys: list[str] = field(default_factory=list)
    hostname: str = "guest"


@dataclass(frozen=True)
class GuestAccess:
    addresses: list[str]
    connect: list[str]
    """Commands that reach it."""
