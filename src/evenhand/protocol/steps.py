"""The JSON of steps: in their routes, and in the frames of their channels."""

from dataclasses import dataclass, field

MAIN_STEP = 0
"""The job's own command. The attempt lasts as long as it does."""


@dataclass(frozen=True)
class StepRequest:
    """A step to start: by default one rank on each machine, with all that the job has there."""

    name: str
    ranks: int | None = None
    nodes: int | None = None
    node: int | None = None
    """Only on this one of the job's machines, counted from 0."""
    cpus_per_rank: int | None = None
    gpus_per_rank: int | None = None
    """CPUs and GPUs that are asked for are the step's alone, so it may have to wait for them."""
    output: str | None = None
    error: str | None = None
    has_terminal: bool = False
    attempt: int | None = None
    """If given, the step is refused in any other attempt."""
    among: list[int] | None = None
    """Only on these of the job's machines."""


@dataclass(frozen=True)
class Rank:
    rank: int
    node: int
    cpus: list[int]
    """Counted among the job's on that machine. Empty means all of them."""
    gpus: list[int] | None
    """Likewise. None means all."""
    variables: dict[str, str]
    output: str | None
    error: str | None


@dataclass(frozen=True)
class Step:
    step: int
    attempt: int
    name: str
    ranks: int
    nodes: list[int]
    has_terminal: bool
    started: float
    ended: float | None
    exit_code: int | None
    is_attached: bool = False


@dataclass(frozen=True)
class Steps:
    steps: list[Step]


@dataclass(frozen=True)
class StepGrant:
    step: Step | None
    """None while other steps hold what it asks for."""
    ranks: list[Rank] = field(default_factory=list)


@dataclass(frozen=True)
class StepEnd:
    attempt: int
    exit_code: int


@dataclass(frozen=True)
class StepStart:
    """What a client tells a step's host on one machine."""

    ranks: list[Rank]
    command: list[str]
    """Empty for the account's shell."""
    folder: str | None
    environment: dict[str, str]
    inherits: bool
    """The environment is on top of the job's."""
    window: list[int]
    """Rows and columns, if rank 0 has a terminal."""
    has_input: bool
    append: bool
    stops_on_failure: bool


@dataclass(frozen=True)
class RankExit:
    code: int
    time: float
    was_stopped: bool
