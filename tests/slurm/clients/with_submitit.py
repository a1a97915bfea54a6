import os
import time

import submitit


class Counter:
    """Its first attempt never ends by itself."""

    def __init__(self):
        self.attempts = []

    def __call__(self):
        self.attempts.append(os.environ.get("SLURM_RESTART_COUNT"))
        while len(self.attempts) < 2:
            time.sleep(0.1)
        return self.attempts

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def place():
    job = submitit.JobEnvironment()
    torch = submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    return (
        job.global_rank,
        job.local_rank,
        job.hostnames[job.node] == os.environ["SLURMD_NODENAME"],
        torch.world_size,
    )


def executor(**parameters):
    made = submitit.AutoExecutor("logs", slurm_max_num_timeout=1)
    made.update_parameters(**{"timeout_min": 5, **parameters})
    return made


print(executor().cluster)
counted = executor(timeout_min=1, slurm_signal_delay_s=45).submit(Counter())
squares = executor(slurm_array_parallelism=2, gpus_per_node=1).map_array(pow, [1, 2, 3], [2] * 3)
ranks = executor(nodes=2, tasks_per_node=2).submit(place)
failing = executor().submit(divmod, 1, 0)
print([job.result() for job in squares])
print(ranks.results())
print("ZeroDivisionError" in str(failing.exception()))
print(counted.result())
cancelled = executor().submit(time.sleep, 600)
cancelled.cancel()
while (states := [job.get_info("force")["State"] for job in (squares[2], failing, cancelled)]) != [
    "COMPLETED",
    "FAILED",
    "CANCELLED",
]:
    time.sleep(0.5)
print(*states)
