import time
from datetime import timedelta
from pathlib import Path

from simple_slurm import Slurm

output = f"{Slurm.JOB_ARRAY_ID}.out"
slurm = Slurm(array=range(1, 3), cpus_per_task=2, output=output, time=timedelta(minutes=5))
first = slurm.sbatch("echo $(($SLURM_ARRAY_TASK_ID * 2))", verbose=False)
failing = Slurm(dependency={"afterok": first}).sbatch("exit 3", verbose=False)
Slurm(dependency={"afternotok": failing}).sbatch("touch noticed", verbose=False)
held = Slurm(job_name="held", begin="now+1hour").sbatch("true", verbose=False)
while not Path("noticed").exists():
    time.sleep(0.2)
print(*(Path(f"{n}.out").read_text().strip() for n in (1, 2)))
slurm.squeue.update_squeue()
print(slurm.squeue.jobs[held]["ST"], slurm.squeue.jobs[held]["NAME"])
slurm.scancel.cancel_job(held)
slurm.squeue.update_squeue()
print(held in slurm.squeue.jobs)
