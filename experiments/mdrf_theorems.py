"""The MDRF paper's five theorems, audited on small random cases."""

import numpy as np
import polars as pl

from evenhand import allocate
from experiments.inputs import SEEDS, measure_all
from experiments.results import spread, write_table

CASES_PER_SEED = 40
POLICIES = ("mdrf", "drfh")


def audits(seed):
    """For each side and property, the largest violation in each case where the property applies."""
    rng = np.random.default_rng(seed)
    sizes = {}
    for _ in range(CASES_PER_SEED):
        machines = pl.DataFrame(rng.integers(4, 25, (3, 2)), ["cpu", "memory"])
        jobs = pl.DataFrame(rng.integers(1, 5, (3, 2)), ["cpu", "memory"]).with_columns(count=1000)
        for policy in POLICIES:
            result = allocate(
                jobs.with_row_index("user"), machines.with_row_index("machine"), policy=policy
            )
            record(sizes, policy, result.allocation.audit)
        record(sizes, "optimum", result.optimum.audit)
    return sizes


def record(sizes, side, audit):
    for name, finding in audit.items():
        if finding.verdict != "does not apply":
            largest = max((violation.size for violation in finding.violations), default=0)
            sizes.setdefault(name, {}).setdefault(side, []).append(largest)


def main():
    by_seed = list(measure_all(audits, [(seed,) for seed in SEEDS]).values())

    def cell(name, side):
        seeds = [np.array(each[name][side]) for each in by_seed]
        violated = spread(((sizes > 0).mean() for sizes in seeds), 0, 100)
        return f"{violated} ({max(sizes.max() for sizes in seeds):.2g})"

    rows = [
        [
            name.replace("_", " ").capitalize(),
            *(cell(name, side) for side in (*POLICIES, "optimum")),
        ]
        for name in by_seed[0]
    ]
    headings = ["Property", *(f"`{policy}`" for policy in POLICIES), "Divisible optimum"]
    write_table("papers.md", "mdrf-theorems", headings, rows)
