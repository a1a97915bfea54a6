"""Replays an SWF log of 100 processors with AccaSim's EASY, and prints its loop's seconds."""

import collections.abc
import json
import sys
from importlib import import_module
from pathlib import Path

# AccaSim was written for Python 3.5.
for name in collections.abc.__all__:
    setattr(collections, name, getattr(collections.abc, name))
simulators, schedulers, allocators = (
    import_module(f"accasim.base.{part}_class") for part in ("simulator", "scheduler", "allocator")
)

rows = [line.split() for line in Path(sys.argv[1]).read_text().splitlines() if line[:1] != ";"]
for row in rows:
    row[6] = row[9] = "1"  # It refuses a job whose memory is unknown.
Path("jobs.swf").write_text("".join(" ".join(row) + "\n" for row in rows))
nodes = int(sys.argv[2])
system = {
    "groups": {"all": {"core": 100 // nodes, "mem": 10**9}},
    "resources": {"all": nodes},
    "equivalence": {"processor": {"core": 1}},
}
Path("system.json").write_text(json.dumps(system))
easy = schedulers.EASYBackfilling(allocators.FirstFit())
simulator = simulators.Simulator(
    "jobs.swf",
    "system.json",
    easy,
    scheduling_output=False,
    statistics_output=False,
    show_statistics=False,
    RESULTS_FOLDER_PATH="results",
)
simulator.start_simulation()
assert simulator.dispatched_jobs > 0.99 * len(rows), simulator.dispatched_jobs
print(simulator.end_simulation_time - simulator.start_simulation_time)
