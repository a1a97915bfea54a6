"""`evenhand.compare`."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from evenhand.api.inputs import (
    ConfigSource,
    Duration,
    check_config,
    load_config,
    load_policy,
    load_trace,
    reshape,
)
from evenhand.engine.policy import POLICIES, Policy
from evenhand.replay.driver import Progress
from evenhand.replay.parallel import replay_all
from evenhand.replay.recorded import Fidelity, measure_fidelity, recorded_run
from evenhand.replay.setup import fitted
from evenhand.replay.simulation import Run, warn_of_unplaceable
from evenhand.report.comparison import verdicts
from evenhand.report.comparison_page import write_comparison_page
from evenhand.traces.frame_table import TableSource
from evenhand.traces.layout import Layout


@dataclass(frozen=True)
class Comparison:
    """Each of `runs` is a `Simulation` that also has a `label`, a `cluster` and a `config`.

    If the trace has real start times, the last is `recorded`, and `fidelity` says how near to it
    the replays come.
    """

    runs: list[Run]
    fidelity: Fidelity | None
    _command: str = field(repr=False)

    def __str__(self) -> str:
        found = verdicts(self.runs, self.fidelity)
        return "\n".join("\n  ".join((each.headline, *each.details)) for each in found)

    def write_report(self, path: str | Path) -> None:
        """Write one HTML file that works offline."""
        write_comparison_page(self.runs, self.fidelity, self._command, Path(path))

    def to_dict(self) -> dict[str, Any]:
        """What `evenhand compare --json` prints."""
        fidelity = self.fidelity and asdict(self.fidelity)
        return {"runs": [run.to_dict() for run in self.runs], "fidelity": fidelity}


def compare(
    jobs: TableSource,
    clusters: TableSource | Sequence[TableSource] = (),
    *,
    policies: str | Policy | Sequence[str | Policy] = (),
    configs: ConfigSource | Sequence[ConfigSource] = (),
    slot: Duration | None = None,
    events: TableSource | None = None,
    load: float = 1.0,
    since: Duration | None = None,
    until: Duration | None = None,
    sample_machines: int | None = None,
    seed: int = 0,
    columns: str | Sequence[str] | None = None,
    mapping: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Replay `jobs` under every mix of the clusters, configurations and policies.

    If none of the three varies and no policy is named, all built-in policies are compared. The
    other arguments are those of `simulate`.
    """
    sources, files, rules = _several(clusters), _several(configs), _several(policies)
    if rules == [None] and len(sources) == len(files) == 1:
        rules = [name for name in POLICIES if name != "slurm"]
    settings = [load_config(file, slot) for file in files]
    mixes = [
        (name, config, load_policy(rule, config))
        for (name, config), rule in product(
            zip(_names(files, "config"), settings, strict=True), rules
        )
    ]
    layout = Layout.of(columns, mapping)
    workload, machines = load_trace(jobs, sources, layout, sample_machines, seed)
    workload, changes = reshape(workload, events, load, since, until)
    for config in settings:
        check_config(config, workload, [policy for _, own, policy in mixes if own is config])
    setups, names = [], []
    for cluster_name, cluster in zip(_names(sources, "cluster"), machines, strict=True):
        for config_name, config, policy in mixes:
            setups.append(fitted(workload, cluster, policy, config, changes))
            names.append((policy.name, config_name, cluster_name or cluster.source))
    results = zip(setups, replay_all(setups, progress), _labels(names), names, strict=True)
    runs = [Run(setup, ran, label, name[2], name[1]) for setup, ran, label, name in results]
    warn_of_unplaceable(*runs)
    fidelity = None
    # Under another load, or on a sample of the machines, the record is of something else.
    if load == 1 and sample_machines is None and (record := recorded_run(runs[0])):
        fidelity = measure_fidelity(record, runs)
        runs += [record] if fidelity else []
    options: dict[str, list[Any]] = {
        "--columns": [",".join(layout.columns) or None],
        "--map": [f"{name}={column}" for name, column in layout.renames.items()],
        "--cluster": sources,
        "--config": files,
        "--policy": rules,
        "--slot": [slot],
        "--events": [events],
        "--load": [None if load == 1 else load],
        "--from": [since],
        "--until": [until],
        "--sample-machines": [sample_machines],
        "--seed": [None if sample_machines is None else seed],
    }
    return Comparison(runs, fidelity, _command(jobs, options))


def _several(given: Any) -> list[Any]:
    """A list of the choices, in which None stands for the default."""
    several = isinstance(given, Sequence) and not isinstance(given, str)
    return (list(given) if several else [given]) or [None]


def _names(sources: Sequence[Any], kind: str) -> list[str | None]:
    return [
        f"{kind} {number}" if isinstance(source, pl.DataFrame | Mapping) else source and str(source)
        for number, source in enumerate(sources, start=1)
    ]


def _labels(names: Sequence[tuple[str | None, ...]]) -> list[str]:
    """The least that tells the runs apart."""
    columns = []
    for column in zip(*names, strict=True):
        if len(distinct := set(column)) > 1:
            stems = {Path(name).stem for name in distinct}
            columns.append(
                [Path(name).stem if len(stems) == len(distinct) else name for name in column]
            )
    labels = [" + ".join(parts) for parts in zip(*columns, strict=True)]
    seen = Counter[str]()
    numbered = []
    for label in labels or [str(policy) for policy, *_ in names]:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return numbered


def _command(jobs: TableSource, options: Mapping[str, Sequence[Any]]) -> str:
    words = ["evenhand", "compare", _word(jobs)]
    for flag, values in options.items():
        words += [word for value in values if value is not None for word in (flag, _word(value))]
    return shlex.join([*words, "--report", "report.html"])


def _word(value: object) -> str:
    """What only Python can pass has no spelling on a command line."""
    if isinstance(value, Policy):
        return value.name if value in POLICIES.values() else f"<{value.name}, given in Python>"
    return "<given in Python>" if isinstance(value, pl.DataFrame | Mapping) else str(value)
