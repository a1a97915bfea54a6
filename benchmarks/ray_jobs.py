"""500 short jobs through evenhand on Ray, against plain Ray tasks."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.figures import timed
from benchmarks.live import JOBS, as_an_array, compared, one_by_one
from tests.live import Site
from tests.ray_cluster import ray_cluster

ROUNDS = 5


def warm_times(*work):
    """Not interleaved: evenhand holds Ray's resources while it runs. Round one starts workers."""
    return [timed(*work) for _ in range(ROUNDS + 1)][1:]


def figures():
    with ray_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        import ray

        ray.init(cluster.cluster.address, logging_level="error")
        task = ray.remote(lambda: subprocess.run(["true"]).returncode)
        plain = warm_times(lambda: ray.get([task.remote() for _ in range(JOBS)]))
        ray.shutdown()
        site = Site(Path(folder)).serve(None, options=cluster.options)
        try:
            for how, run in ("as an array", as_an_array), ("submitted one by one", one_by_one):
                times = warm_times(run, site.client)
                yield compared(f"500 short jobs, {how}", times, plain, "Ray", 0.5)
            assert {job.state for job in site.client.queue(all=True)} == {"done"}
        finally:
            site.close()
