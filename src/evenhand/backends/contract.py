"""What the controller asks of a back end, and what it hears from it."""

from dataclasses import dataclass
from typing import Protocol

GRACE_SECONDS = 5.0
"""Between SIGTERM and SIGKILL, except in an eviction."""


@dataclass(frozen=True)
class Launch:
    run: str
    """Names one attempt of one task. Starting the same run again does nothing."""
    machine: str
    command: list[str]
    folder: str
    environment: dict[str, str]
    umask: int
    log: str
    separate_stderr: bool
    time_limit: float | None
    eviction_grace: float


@dataclass(frozen=True)
class Exit:
    """Reported once every process of the run is gone, and again until it is forgotten."""

    run: str
    ended: float
    code: int | None
    reason: str | None = None
    detail: str | None = None


class Listener(Protocol):
    def connected(self) -> None:
        """Orders given before now may have been lost, so give them again."""

    def exited(self, exits: list[Exit]) -> None: ...


class Backend(Protocol):
    async def watch(self, listener: Listener) -> None:
        """Keep in touch with the machines until cancelled. Runs go on afterwards."""

    def start(self, launch: Launch) -> None: ...

    def stop(self, run: str, *, evicting: bool = False) -> None: ...

    def forget(self, run: str) -> None:
        """The run's exit is stored, so the back end may drop its record."""

    async def read_log(self, log: str, stderr: bool, offset: int, most: int) -> bytes: ...
