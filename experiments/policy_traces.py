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
    rows = [
        [
            name,
            f"`{summary.policy}`",
            *(f"{seconds:,.0f}" for seconds in (summary.wait.mean, summary.wait.max)),
            f"{summary.bounded_slowdown.mean:,.2f}",
            f"{100 * summary.utilization['cpu']:.1f}",
        ]
        for name, (path, policies, options) in CASES.items()
        for summary in (
            r.summary for r in compare(TRACES / path, policies=policies, **options).runs
        )
    ]
    headings = ["Mean wait, s", "Longest wait, s", "Mean bounded slowdown", "CPU used, %"]
    write_table("measurements.md", "policy-traces", ["Trace", "Policy", *headings], rows)
