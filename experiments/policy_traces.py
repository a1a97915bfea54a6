"""The default policy beside its baselines, on the public traces."""

from evenhand import compare
from experiments.inputs import TRACES
from experiments.results import write_table

CASES = {
    "KTH-SP2": ("swf/KTH-SP2.swf", ("fifo", "easy", "fairshare", "balanced"), {}),
    "RICC": ("swf/RICC-2010-2.swf.gz", ("easy", "fairshare", "balanced"), {}),
    "Google": ("google-2011", ("mdrf", "balanced"), {"sample_machines": 1500, "seed": 1}),
}


def main():
    compared = {
        name: compare(TRACES / path, policies=policies, repeats=0, **options)
        for name, (path, policies, options) in CASES.items()
    }
    rows = [
        [
            name,
            f"`{summary.policy}`",
            *(f"{seconds:,.0f}" for seconds in (summary.wait.mean, summary.wait.max)),
            f"{summary.bounded_slowdown.mean:,.2f}",
            f"{100 * summary.utilization['cpu']:.1f}",
        ]
        for name, comparison in compared.items()
        for summary in (run.summary for run in comparison.runs)
    ]
    headings = ["Mean wait, s", "Longest wait, s", "Mean bounded slowdown", "CPU used, %"]
    write_table("measurements.md", "policy-traces", ["Trace", "Policy", *headings], rows)
    gaps = [
        [name, f"`{each.label}`", f"{each.distribution_gap:,.0f}", f"{each.task_gap:,.0f}"]
        for name, comparison in compared.items()
        if comparison.fidelity
        for each in comparison.fidelity.distances
    ]
    headings = ["Trace", "Policy", "Gap between distributions, s", "Gap for each job, s"]
    write_table("measurements.md", "recorded-gaps", headings, gaps)
