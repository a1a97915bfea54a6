"""`evenhand.simulate`."""

from evenhand.api.inputs import ConfigSource, Duration, load_cluster, load_config, load_policy
from evenhand.engine.policy import Policy
from evenhand.model.amounts import Resources
from evenhand.replay.driver import Progress
from evenhand.replay.simulation import Simulation, run_simulation
from evenhand.traces.formats import read_workload
from evenhand.traces.table import TableSource


def simulate(
    jobs: TableSource,
    cluster: TableSource | None = None,
    *,
    policy: str | Policy | None = None,
    config: ConfigSource | None = None,
    slot: Duration | None = None,
    sample_machines: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Simulation:
    """Replay `jobs` on `cluster`. Each is a path or a Polars table.

    `config` is the path of an evenhand.toml, or its content as a dict; `policy` and `slot` override
    it. Bad input raises `InputError`.
    """
    settings = load_config(config, slot)
    rules = load_policy(policy, settings)
    machines = load_cluster(cluster, jobs, sample_machines, seed)
    workload = read_workload(jobs, Resources.of(machines).names)
    return run_simulation(workload, machines, rules, settings, progress)
