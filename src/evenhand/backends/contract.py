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
    """An order to start one run."""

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
    """Kill the run if the runner's lease runs out, so that it can be tried again elsewhere."""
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
    """Never start the run, which may have run already. If it is unknown, report it as lost."""
    limit_is_edited: bool = False
    """Apply `time_limit` to the run even if it has already started."""
    kill_after: float = GRACE_SECONDS
    warning_signal: str | None = None
    warning_lead: float = 0
    warning_to: Recipients = "handlers"
    requeues_at_limit: bool = False
    """An exit after the warning signal counts as a timeout."""
    only_steps: bool = False
    """Run no command, but hold the machine for steps until the run is stopped."""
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
    """How a run ended. It is reported once all its processes are gone, and again until `forget`.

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
    """What a back end knows of one machine now."""

    machine: Machine
    address: str = "127.0.0.1"
    """How the other machines reach it."""
    limits: str | None = None
    """The mechanism that enforces jobs' requests, such as "cgroup v2"."""
    fault: str | None = None
    """Why it is down."""
    outsiders: list[Outsider] = field(default_factory=list)
    weighable_cpus: int = 0
    """How many CPUs of the physical computer the market's weights can be enforced on."""
    safeguards: list[Safeguard] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What is wrong with it, short of being down."""
    computer: str = ""
    """An id of the physical computer, if known, to notice another that takes the same name."""


class MachineListener(Protocol):
    def found(self, reports: list[MachineReport]) -> None:
        """The machines as they are now. One that is left out is down."""

    def connected(self, machine: str | None) -> None:
        """Orders for that machine, or for all, may have been lost, so give them again."""

    def exited(self, exits: list[Exit]) -> None: ...


class Listener(MachineListener, Protocol):
    def lost(self, machine: str, detail: str) -> None:
        """The machine's leased runs are all gone, or all its runs if the back end has no leases."""

    def still_running(self, machine: str, runs: list[str]) -> None:
        """The runs found on a machine that has come back. An admin may have given some up."""


class Backend(Protocol):
    """What every back end does. The protocols below are for those that can do more."""

    fences_runs: bool
    """Whether it kills the leased runs of an unreachable machine, and then reports them as lost."""

    async def discover(self) -> list[MachineReport]:
        """The machines at start-up. It is called once, before anything else."""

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
"""Takes a client's connection from another machine, and its account as that kernel names it."""


@runtime_checkable
class Gateways(Protocol):
    def take_calls(self, called: Called) -> None: ...

    def expect_accounts(self, accounts: dict[str, int]) -> None:
        """Give the accounts that need to exist, with their uids. Reports warn of any mismatch."""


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
"""Called after a migration, with the machine that the run is on and the failure, if any."""


@runtime_checkable
class Guests(Protocol):
    def migrate(self, run: str, source: str, target: str, moved: Moved) -> None:
        """Move a running guest. Repeating the order resumes the same move."""

    async def access(self, machine: str, run: str, account: str) -> GuestAccess: ...
