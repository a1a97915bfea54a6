"""What the controller asks of a back end, and what it hears from it."""

import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol, runtime_checkable

from evenhand.model.guests import Guest, GuestAccess
from evenhand.model.machines import Machine, Safeguard
from evenhand.model.outsiders import Outsider
from evenhand.model.signals import Recipients

GRACE_SECONDS = 5.0
"""Between SIGTERM and SIGKILL, unless a job asks for another time."""


@dataclass(frozen=True)
class Launch:
    run: str
    """Names one attempt of one task on one machine. Starting the same run again does nothing."""
    machine: str
    account: str
    command: list[str]
    folder: str
    environment: dict[str, str] = field(default_factory=dict)
    script: str | None = None
    """Run in place of the file that the command's first word names."""
    umask: int = 0o022
    output: str | None = None
    """The user's own file, in place of the run's log."""
    error: str | None = None
    input: str | None = None
    append: bool = False
    separate_stderr: bool = False
    cpu: float = 0
    memory: float = 0
    devices: list[int] = field(default_factory=list)
    time_limit: float | None = None
    eviction_grace: float = GRACE_SECONDS
    leased: bool = False
    """It is killed if the runner's lease runs out, so that it can be tried again elsewhere."""
    guest: Guest | None = None
    """A virtual machine in place of a command. Its `image` names a volume."""
    market_cpus: list[int] = field(default_factory=list)
    """The CPUs that it shares by weight, counted back from the computer's last."""
    hidden_devices: list[tuple[int, int]] = field(default_factory=list)
    """The major and minor numbers of the character devices that it may not open."""
    max_threads: int | None = None
    tmp_parent: str | None = None
    """Where to make its own TMPDIR."""
    most_log_bytes: int = 1 << 30
    only_adopt: bool = False
    """It may have run and been forgotten. If the back end does not know it, it is lost."""
    limit_is_edited: bool = False
    """If it runs already, it takes `time_limit` in place of the one that it started with."""
    kill_after: float = GRACE_SECONDS
    warning_signal: str | None = None
    warning_lead: float = 0
    warning_to: Recipients = "handlers"
    requeues_at_limit: bool = False
    """If it ends after the warning, that counts as reaching its limit."""
    only_steps: bool = False
    """It has no command here, and holds the machine for steps until it is stopped."""
    stdin: Literal["pipe", "terminal"] | None = None
    window: list[int] = field(default_factory=list)
    """The terminal's rows and columns."""
    reattach_time: float = 600
    rlimits: dict[str, list[int]] = field(default_factory=dict)
    prolog: str | None = None
    epilog: str | None = None
    hook_timeout: float = 60
    hook_variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Exit:
    """Reported once every process of the run is gone, and again until it is forgotten.

    It is stored in runs' records, which outlive an upgrade: add fields, but rename none.
    """

    run: str
    ended: float
    code: int | None
    reason: str | None = None
    detail: str | None = None
    cpu_seconds: float | None = None
    peak_memory: float | None = None
    machine_fault: str | None = None
    """How the prolog or the epilog failed."""

    @property
    def failed(self) -> bool:
        return bool(self.code or self.reason)

    @property
    def was_stopped(self) -> bool:
        return self.reason in ("stopped", "evicted")

    @property
    def precedence(self) -> tuple[bool, bool, float]:
        """Among a gang's exits, the least is that of the member that failed first by itself."""
        return not self.failed, self.was_stopped, self.ended


@dataclass(frozen=True)
class GpuUse:
    """Samples of a run's GPUs from `first` to `last`. It is reported once, and so may be lost."""

    run: str
    first: float
    last: float
    measured: float
    """The seconds that the samples cover, as the mean of the run's GPUs."""
    idle: float


@dataclass(frozen=True)
class LogRequest:
    run: str
    machine: str
    account: str
    stderr: bool
    file: str | None
    """The user's own file, which is read as the account."""
    offset: int | None
    """None for the end."""
    most: int


@dataclass(frozen=True)
class MachineReport:
    machine: Machine
    address: str = "127.0.0.1"
    """How the other machines reach it."""
    limits: str | None = None
    """What holds jobs to their requests."""
    fault: str | None = None
    """Why it is down."""
    outsiders: list[Outsider] = field(default_factory=list)
    weighable_cpus: int = 0
    """Those of its computer on which weights can be enforced."""
    safeguards: list[Safeguard] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What is wrong with it, short of being down."""
    computer: str = ""
    """Where it is known, it differs for another computer that takes the same name."""


class MachineListener(Protocol):
    def found(self, reports: list[MachineReport]) -> None:
        """The machines as they are now. One that is left out is down."""

    def connected(self, machine: str | None) -> None:
        """Orders for that machine, or for all, may have been lost, so give them again."""

    def exited(self, exits: list[Exit]) -> None: ...


class Listener(MachineListener, Protocol):
    def lost(self, machine: str, detail: str) -> None:
        """None of its leased runs is left, or where nothing is leased, no run at all."""

    def still_running(self, machine: str, runs: list[str]) -> None:
        """As a machine comes back. An admin may have given some of them up."""


class Backend(Protocol):
    """What every back end does. The protocols below are for those that can do more."""

    fences_runs: bool
    """It ends the leased runs of a machine that is out of touch, and then reports them as lost."""

    async def discover(self) -> list[MachineReport]:
        """Called once, before anything else."""

    async def watch(self, listener: Listener) -> None:
        """Keep in touch with the machines until cancelled. Runs go on afterwards."""

    def start(self, launch: Launch) -> None: ...

    def stop(self, machine: str, run: str, *, evicting: bool = False, note: str = "") -> None:
        """`note` is for the job's output, and follows its id: "was cancelled by ana"."""

    def forget(self, run: str) -> None:
        """The run's exit is stored, so the back end may drop its record."""

    async def prune(self, age: float) -> None:
        """Delete the logs or disks of runs that ended more than `age` seconds ago."""


@runtime_checkable
class Logs(Protocol):
    async def read_log(self, request: LogRequest) -> bytes: ...


@runtime_checkable
class Keepers(Protocol):
    async def reach(self, machine: str, run: str) -> socket.socket:
        """A connection to the run's keeper. Raises `ServiceError` if it is worth trying again."""


Called = Callable[[str, socket.socket], None]
"""An account on another machine has connected, as that machine's kernel says."""


@runtime_checkable
class Gateways(Protocol):
    def take_calls(self, called: Called) -> None: ...

    def expect_accounts(self, accounts: dict[str, int]) -> None:
        """With their numbers. A machine's report says which it lacks."""


@runtime_checkable
class CpuWeights(Protocol):
    def weigh(self, machine: str, bids: dict[str, int]) -> None:
        """Share the market's CPUs among its runs in these proportions."""


@runtime_checkable
class HealthChecks(Protocol):
    async def check(self, machine: str, line: str, timeout: float) -> str | None:
        """Run the admin's command there. Returns how it failed, if it did."""


Measured = Callable[[list[GpuUse]], None]


@runtime_checkable
class GpuMeters(Protocol):
    def report_gpu_use(self, measured: Measured) -> None: ...


Moved = Callable[[str, str | None], None]
"""A migration is over: the one machine that the run is on, and what failed, if anything."""


@runtime_checkable
class Guests(Protocol):
    def migrate(self, run: str, source: str, target: str, moved: Moved) -> None:
        """Given again, it takes up the same move wherever that has got to."""

    async def access(self, machine: str, run: str, account: str) -> GuestAccess: ...
