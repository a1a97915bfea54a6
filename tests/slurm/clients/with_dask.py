import os

from dask_jobqueue import SLURMCluster
from distributed import Client

# With every address given, Dask looks for none.
cluster = SLURMCluster(
    cores=1,
    memory="1GB",
    walltime="00:05:00",
    queue="debug",
    account="project",
    log_directory="logs",
    nanny=False,
    scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--host 127.0.0.1", "--no-dashboard"],
)
with cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=120)
    print(sum(client.gather(client.map(abs, range(-10, 0)))))
    print(len({*client.run(os.getenv, "EVENHAND_JOB_ID").values()}))
    print(type(client.submit(divmod, 1, 0).exception()).__name__)
