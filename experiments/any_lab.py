"""The default policy beside its baselines, with and without time limits, and at two loads."""

from dataclasses import replace
from functools import cache
from itertools import product

import polars as pl

from evenhand.replay.reshape import scale_load
from evenhand.traces.formats import read_cluster, read_workload
from experiments.inputs import TRACES, measure_all, run
from experiments.results import write_table

LOGS = {"KTH-SP2": "KTH-SP2.swf", "RICC": "RICC-2010-2.swf.gz", "KTH-SP2 on GPUs": "KTH-SP2.swf"}
CELLS = list(product(LOGS, (True, False), (1, 1.2)))
BASELINES = "easy", "fairshare", "mdrf"
GPUS, MACHINES, TEAMS = 8, 13, 4


@cache
def read(name):
    path = TRACES / "swf" / LOGS[name]
    workload = read_workload(path, ())
    return on_gpus(workload) if "GPU" in name else (workload, read_cluster(path))


def on_gpus(workload):
    """A GPU for each processor, gangs of whole machines, and users dealt into teams."""
    jobs = workload.tasks.select(
        "job",
        "user",
        "submit",
        "duration",
        "time_limit",
        team="team" + (pl.col("user").rank("dense") % TEAMS).cast(pl.String),
        gpu=pl.col("cpu").clip(None, GPUS),
        nodes=(pl.col("cpu") / GPUS).ceil().cast(pl.Int64),
    )
    machines = pl.DataFrame({"machine": ["m"], "count": MACHINES, "gpu": GPUS})
    return read_workload(jobs, ("gpu",)), read_cluster(machines)


def log_of(name, with_limits):
    workload, cluster = read(name)
    tasks = workload.tasks if with_limits else workload.tasks.drop("time_limit")
    return replace(workload, tasks=tasks), cluster


def measure(name, with_limits, load, policy):
    workload, cluster = log_of(name, with_limits)
    summary = run(scale_load(workload, load), cluster, policy).summary
    return summary.wait.mean, summary.wait.max, summary.bounded_slowdown.mean


def main():
    policies = (*BASELINES, "balanced")
    found = measure_all(measure, [(*cell, policy) for cell in CELLS for policy in policies])
    rows = []
    for cell in CELLS:
        name, with_limits, load = cell
        means, longest = ({each: found[*cell, each][n] for each in policies} for n in (0, 1))
        mean_ratio = means["balanced"] / min(means[each] for each in BASELINES)
        longest_ratio = longest["balanced"] / longest["mdrf"]
        rows.append(
            [
                name,
                "yes" if with_limits else "no",
                load,
                *(f"{mean:,.0f}" for mean in means.values()),
                _marked(mean_ratio, 1.15),
                f"{longest['balanced']:,.0f}",
                _marked(longest_ratio, 1.25),
            ]
        )
    waits = [f"`{each}`" for each in policies]
    headings = ["Log", "Limits", "Load", *waits, "× the best", "Longest", "× `mdrf`'s"]
    write_table("measurements.md", "any-lab", headings, rows)


def _marked(ratio, most):
    return f"{ratio:.2f}" if ratio <= most else f"**{ratio:.2f}**"
