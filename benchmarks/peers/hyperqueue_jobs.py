"""Runs `true` through HyperQueue as one job of many tasks, and prints the seconds."""

import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

tasks, slots = map(int, sys.argv[1:])
with LocalCluster(str(Path("server").absolute()), WorkerConfig(cores=slots)) as cluster:
    client = cluster.client()
    for _warm_up_then_timed in range(2):
        began, job = time.perf_counter(), Job()
        for _ in range(tasks):
            job.program(["true"])
        client.wait_for_jobs([client.submit(job)])
        taken = time.perf_counter() - began
print(taken)
