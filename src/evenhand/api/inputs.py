"""The arguments that the offline calls share, turned into the model's types."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evenhand.engine.policy import Policy
from evenhand.model.config import Config
from evenhand.model.errors import located
from evenhand.model.machines import Cluster
from evenhand.model.units import parse_duration
from evenhand.replay.setup import sample_machines
from evenhand.traces.formats import read_cluster, read_own_cluster
from evenhand.traces.table import TableSource

ConfigSource = str | Path | Mapping[str, Any]
Duration = str | float


def load_config(source: ConfigSource | None, slot: Duration | None = None) -> Config:
    if isinstance(source, str | Path):
        config, place = Config.read(Path(source)), str(source)
    else:
        config, place = Config.parse(source or {}, "config"), "config"
    with located(f"{place}, policy"):
        Policy.named(config.policy)
    if slot is None:
        return config
    return config.model_copy(update={"slot": load_duration(slot, "--slot")})


def load_duration(duration: Duration, option: str) -> float:
    with located(option):
        return parse_duration(str(duration))


def load_policy(policy: str | Policy | None, config: Config) -> Policy:
    if isinstance(policy, Policy):
        return policy
    return Policy.named(config.policy if policy is None else policy)


def load_cluster(
    source: TableSource | None, jobs: TableSource, sample: int | None, seed: int
) -> Cluster:
    cluster = read_own_cluster(jobs) if source is None else read_cluster(source)
    return cluster if sample is None else sample_machines(cluster, sample, seed)
