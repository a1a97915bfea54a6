"""Three users' real pipelines on two CPUs, against the market's quotes. It needs control groups."""

import sys
import tempfile
import time
from pathlib import Path

from experiments.results import write_table
from tests.live import Site

MACHINES = "machine,cpu,memory\nm1,1,2G\nm2,1,2G\n"
CONFIG = "[market]\ngrant = 1000\nmachines = { m1 = {}, m2 = {} }\n"
WORK = {"ana": {"m1": 2, "m2": 6}, "ben": {"m1": 6, "m2": 2}, "cy": {"m2": 4, "m1": 4}}
BUDGETS = ({"ana": 100, "ben": 200, "cy": 300}, {"ana": 200, "ben": 200, "cy": 300})
BURN = "import sys, time\nwhile time.process_time() < float(sys.argv[1]): sum(range(9999))"


def pipeline(user):
    stages = [
        {
            "machine": name,
            "work": work,
            "memory": "64M",
            "command": [sys.executable, "-c", BURN, str(work)],
        }
        for name, work in WORK[user].items()
    ]
    return {"stages": stages}


def run(client, budgets):
    """A quote knows only those who came before, so each user's is taken with the others queued."""
    quotes = {}
    client.drain("m1", "m2")
    for user in budgets:
        for other in budgets.keys() - {user}:
            client.submit_pipeline(pipeline(other), budget=budgets[other], user=other)
        quotes[user] = client.quote(pipeline(user), budget=budgets[user]).seconds
        client.cancel_all()
    ids = {u: client.submit_pipeline(pipeline(u), budget=n, user=u) for u, n in budgets.items()}
    began = time.time()
    client.resume("m1", "m2")
    for user, id in ids.items():
        jobs = client.wait(id)
        assert {job.state for job in jobs} == {"done"}
        taken = jobs[-1].ended - began
        yield [
            user,
            budgets[user],
            f"{quotes[user]:.1f}",
            f"{taken:.1f}",
            f"{taken / quotes[user] - 1:+.1%}",
        ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder)).serve(MACHINES, CONFIG)
        try:
            rows = [
                [n, *row] for n, each in enumerate(BUDGETS, 1) for row in run(site.client, each)
            ]
        finally:
            site.close()
    headings = ["Run", "User", "Budget", "Quoted, s", "Taken, s", "Error"]
    write_table("measurements.md", "market-live", headings, rows)
