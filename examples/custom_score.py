"""A new placement score, compared with the built-in ones: python examples/custom_score.py"""

from pathlib import Path

import evenhand


def leave_it_balanced(demand, free, capacity):
    """Prefer the machine whose scarcest resource, afterwards, is nearest to its most plentiful."""
    has = capacity > 0
    left = (free - demand) / (capacity + ~has)
    return left.min(axis=1, where=has, initial=1) - left.max(axis=1)


here = Path(__file__).parent
policies = ["mdrf", "drfh", "drf", evenhand.Policy("mine", placement=leave_it_balanced)]
files = here / "jobs.csv", here / "machines.csv"
for run in evenhand.compare(*files, policies=policies, repeats=0).runs:
    summary = run.summary
    print(
        f"{run.label:5} mean wait {summary.wait.mean:5.0f} s, GPUs {summary.utilization['gpu']:.1%}"
    )
