"""500 short jobs through evenhand on Ray, against plain Ray tasks. Run it with tests/offline.sh."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.live import Site
from tests.ray_cluster import ray_cluster

JOBS, ROUNDS = 500, 5


def rates(run):
    def rate():
        began = time.perf_counter()
        run()
        return JOBS / (time.perf_counter() - began)

    # The first round starts the workers.
    return [rate() for _ in range(ROUNDS + 1)][1:]


def main():
    with ray_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        import ray

        ray.init(cluster.cluster.address, logging_level="error")
        task = ray.remote(lambda: subprocess.run(["true"]).returncode)
        plain = rates(lambda: ray.get([task.remote() for _ in range(JOBS)]))
        ray.shutdown()
        site = Site(Path(folder)).serve(None, options=cluster.options)
        client = site.client
        array = rates(lambda: client.wait(client.submit(["true"], array=f"1-{JOBS}")))
        single = rates(lambda: ([client.submit(["true"]) for _ in range(JOBS)], client.wait_all()))
        assert {job.state for job in client.queue(all=True)} == {"done"}
        site.close()
    for name, found in {"Ray tasks": plain, "one array": array, "one by one": single}.items():
        middle = statistics.median(found)
        print(
            f"{name:11} {middle:.0f} jobs/s ({min(found):.0f} to {max(found):.0f}), "
            f"{middle / statistics.median(plain):.2f} of Ray's"
        )


if __name__ == "__main__":
    main()
