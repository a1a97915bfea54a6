"""evenhand.toml, which configures replay and the service alike."""

import math
from itertools import takewhile
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evenhand.model import limits
from evenhand.model.documents import Amounts, Document, Duration, Lower, Size
from evenhand.model.errors import InputError, suggest
from evenhand.model.hooks import HooksConfig
from evenhand.model.house_rules import Hosts, PartitionConfig, TimeLimit, WindowConfig
from evenhand.model.slurm_config import SlurmConfig

_DAY = 86400.0

Weight = Annotated[float, Field(ge=limits.LEAST_WEIGHT, le=limits.MOST_WEIGHT)]
Period = Annotated[Duration, Field(ge=1)]


class UserConfig(Document):
    weight: Weight = 1.0
    max_held: Amounts = Field(default_factory=dict)
    """`gpu:MODEL` caps one model."""
    max_running: Annotated[int, Field(ge=0)] | None = None
    allowance: Amounts = Field(default_factory=dict)
    """Resource-hours in each period."""
    period: Period = 30 * _DAY

    @property
    def has_quota(self) -> bool:
        return bool(self.max_held or self.allowance) or self.max_running is not None


class TeamConfig(UserConfig):
    members: list[str] = Field(default_factory=list)
    parent: str | None = None


class ConsolidationConfig(Document):
    every: Duration = 0.0
    max_moves: Annotated[int, Field(ge=0, le=100_000)] = 8
    rest: Duration = 3600.0
    move_time: Period = 60.0
    """In a replay."""


class Flavour(Document):
    cpu: Annotated[int, Field(ge=1, le=4096)]
    memory: Annotated[Size, Field(ge=1 << 20)]
    disk: Annotated[Size, Field(ge=1 << 20)]


_FLAVOURS = {
    name: Flavour.model_validate({"cpu": n, "memory": f"{2 * n}G", "disk": f"{20 * n}G"})
    for name, n in (("small", 1), ("medium", 2), ("large", 4), ("xlarge", 8))
}


class LibvirtConfig(Document):
    hosts: list[str] = Field(default_factory=list)
    pool: str = "default"
    network: str = "default"
    shared_storage: bool = False
    tunnel: bool = False
    vcpus_per_cpu: Annotated[float, Field(gt=0, le=64)] = 1.0
    reserved_memory: Size = float(1 << 30)
    reboot_wait: Period = 900.0


Credits = Annotated[int, Field(ge=0, le=limits.CREDITS.most)]


class MarketMachine(Document):
    """The market's part of a machine: by default all CPUs, and the same fraction of its memory."""

    cpu: Annotated[int, Field(ge=1)] | None = None
    memory: Size | None = None
    speed: Annotated[float, Field(ge=0.001, le=1000)] = 1.0


class MarketConfig(Document):
    machines: dict[str, MarketMachine] = Field(default_factory=dict)
    grant: Credits = 100
    period: Period = _DAY
    max_balance: Credits = 1000
    max_stage_time: Period = _DAY
    max_boost: Annotated[float, Field(ge=1, le=100)] = 4.0
    boost_price: Annotated[float, Field(gt=0)] = 50.0


class RayConfig(Document):
    lease: Annotated[Duration, Field(ge=5)] = 60.0


def _full_path(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise InputError(f"{path!r:.80} is not a full path. Write one like /scratch/tmp.")
    return path


class GpusConfig(Document):
    isolate: bool = True
    names: Annotated[Literal["index", "uuid"], BeforeValidator(lambda text: str(text).lower())] = (
        "index"
    )
    exempt: list[str] = Field(default_factory=list)


class LimitsConfig(Document):
    """What keeps one account from stalling the server, or filling its disk."""

    log_size: Annotated[Size, Field(ge=1024)] = float(1 << 30)
    min_cpu: Annotated[float, Field(ge=0)] = 0.1
    tasks_per_account: Annotated[int, Field(ge=1)] = 400_000
    tasks: Annotated[int, Field(ge=1)] = 1_000_000
    stored_per_account: Annotated[Size, Field(ge=1024)] = float(4 << 30)
    dependencies: Annotated[int, Field(ge=1)] = 20_000
    connections_per_account: Annotated[int, Field(ge=4)] = 2000
    request_time: Period = 30.0
    max_kill_after: Duration = 600.0
    requeues: Annotated[int, Field(ge=0)] = 1000


class Config(Document):
    policy: str = "balanced"
    slot: Duration = 0.0
    slots_per_machine: Annotated[int, Field(ge=1, le=1_000_000)] = 14
    half_life: Duration = 7 * _DAY
    patience: Duration = 12 * 3600.0
    reclaim: bool = False
    grace: Duration = 30.0
    gpu_weights: dict[Lower, Weight] = Field(default_factory=dict)
    min_run_time: Duration = 0.0
    default_time_limit: TimeLimit = 0.0
    max_time_limit: TimeLimit = 0.0
    cpu_per_gpu: Annotated[float, Field(ge=0, le=4096)] = 0.0
    memory_per_gpu: Size = 0.0
    window_lead: Duration = _DAY
    features: dict[Lower, Hosts] = Field(default_factory=dict)
    partitions: dict[str, PartitionConfig] = Field(default_factory=dict)
    windows: dict[str, WindowConfig] = Field(default_factory=dict)
    everyone: UserConfig = UserConfig()
    users: dict[str, UserConfig] = Field(default_factory=dict)
    teams: dict[str, TeamConfig] = Field(default_factory=dict)
    consolidation: ConsolidationConfig = ConsolidationConfig()
    market: MarketConfig | None = None
    slurm: SlurmConfig = SlurmConfig()

    # Replay takes no notice of the rest.
    shared: bool = False
    admins: list[str] = Field(default_factory=list)
    listen: str | None = None
    tls_certificate: str | None = None
    tls_key: str | None = None
    cgroups: bool = True
    max_threads: Annotated[int, Field(ge=16, le=4_194_304)] | None = None
    job_tmp: Annotated[str, AfterValidator(_full_path)] | None = None
    gpus: GpusConfig = GpusConfig()
    memory_per_cpu: Size = 0.0
    kill_after: Duration = 5.0
    reattach_time: Period = 600.0
    keep_failed: Duration = 7 * _DAY
    keep_logs: Period = 30 * _DAY
    keep_journal: Period = 400 * _DAY
    limits: LimitsConfig = LimitsConfig()
    hooks: HooksConfig = HooksConfig()
    ray: RayConfig = RayConfig()
    libvirt: LibvirtConfig = LibvirtConfig()
    images: dict[Lower, str] = Field(default_factory=dict)
    flavours: Annotated[dict[Lower, Flavour], Field(min_length=1)] = _FLAVOURS

    def rules(self) -> list[object]:
        """The values that decide a schedule: those above `shared`."""
        keys = takewhile(lambda key: key != "shared", Config.model_fields)
        return [getattr(self, key) for key in keys]

    def user(self, name: str) -> UserConfig:
        """`everyone`, with what the user's own table sets on top, resource by resource."""
        own, everyone = self.users.get(name), self.everyone
        if own is None or not everyone.model_fields_set:
            return own or everyone
        given = {key: getattr(own, key) for key in own.model_fields_set}
        amounts = {
            key: getattr(everyone, key) | getattr(own, key) for key in ("max_held", "allowance")
        }
        return everyone.model_copy(update=given | amounts)

    def home_teams(self) -> dict[str, str]:
        """For each member, the first team that lists them."""
        return {user: name for name, team in reversed(self.teams.items()) for user in team.members}

    def accounts_named(self) -> dict[str, list[str]]:
        """The accounts that the file names, by the key that names them."""
        members = {f"teams.{name}.members": team.members for name, team in self.teams.items()}
        members |= {
            f"partitions.{name}.users": each.users for name, each in self.partitions.items()
        }
        return {"admins": self.admins, "users": list(self.users), **members}

    def lineage(self, team: str | None) -> list[str]:
        """The team, its parent and so on. A team that is not configured has no parent."""
        chain: list[str] = []
        while team is not None:
            if team in chain:
                raise InputError(f"teams.{team}.parent: the team is inside itself. Break the loop.")
            chain.append(team)
            limits.TEAM_DEPTH.check(len(chain), f"teams.{chain[0]}")
            team = self.teams[team].parent if team in self.teams else None
        return chain

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        for name, team in self.teams.items():
            if team.parent is not None and team.parent not in self.teams:
                fix = suggest(team.parent, self.teams)
                raise InputError(f"teams.{name}.parent: there is no team {team.parent!r}. {fix}")
            self.lineage(name)
        named = {f"partitions.{name}.teams": each.teams for name, each in self.partitions.items()}
        named |= {f"windows.{name}.team": [w.team] for name, w in self.windows.items() if w.team}
        for key, team_name in ((key, name) for key, names in named.items() for name in names):
            if team_name not in self.teams:
                fix = suggest(team_name, self.teams) if self.teams else f"Add [teams.{team_name}]."
                raise InputError(f"{key}: there is no team {team_name!r}. {fix}")
        return self

    def time_limits(self, partition: str | None) -> tuple[float, float]:
        """The default and the longest time limit in a partition. Infinite where there is none."""
        default, most = self.default_time_limit, self.max_time_limit
        if own := self.partitions.get(partition or ""):
            default = default if own.default_time_limit is None else own.default_time_limit
            most = most if own.max_time_limit is None else own.max_time_limit
        return min(default or math.inf, most or math.inf), most or math.inf
