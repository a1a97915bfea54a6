import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def divide(number):
    import os

    return 12 // number, "SLURM_STEP_ID" in os.environ


provider = SlurmProvider(launcher=SrunLauncher(), nodes_per_block=1, walltime="00:05:00")
executor = HighThroughputExecutor(
    address="127.0.0.1", provider=provider, max_workers_per_node=1, encrypted=False
)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
    print([divide(number).result(120) for number in (1, 2)])
    print(type(divide(0).exception(120)).__name__)
    failing = SlurmProvider(exclusive=False)
    failing.script_dir = "."
    job = failing.submit("exit 3", 1)
    while not (status := failing.status([job])[0]).terminal:
        time.sleep(0.2)
    print(status.state.name)
