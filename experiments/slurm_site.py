"""Run beside a real Slurm: sets up a small site, plays jobs on it, and exports what an admin would.

It needs only Python's own library, and writes into the folder that it runs in.
"""

import random
import subprocess
import sys
import time
from pathlib import Path

CONF = """
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightFairshare=2000
PriorityWeightJobSize=1000
PriorityWeightPartition=500
PriorityWeightQOS=1000
PriorityMaxAge=10
PriorityCalcPeriod=1
PriorityDecayHalfLife=10
AccountingStorageEnforce=associations,limits,qos
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=3
"""
# Accounts that every Linux has stand in for the users.
TEAMS = {"daemon": "vision", "bin": "vision", "sys": "speech", "nobody": "speech"}
SETUP = """
sacctmgr -i add qos high Priority=10 MaxJobsPerUser=2
sacctmgr -i add account vision Fairshare=3
sacctmgr -i add account speech Fairshare=1
sacctmgr -i add user daemon,bin Account=vision QOS=normal,high DefaultQOS=normal
sacctmgr -i add user sys,nobody Account=speech QOS=normal,high DefaultQOS=normal
sacctmgr -i modify user bin set Fairshare=2
scontrol update PartitionName=short PriorityJobFactor=4
until [ "$(sshare -a -h | wc -l)" -ge 8 ]; do sleep 0.5; done
"""
COLUMNS = "JobID,JobName,User,Account,Partition,QOS,State,Submit,Start,End,Timelimit,AllocTRES"
EXPORTS = {
    "sacct.txt": f"sacct -aXP -S now-1days --format={COLUMNS}",
    "nodes.txt": "scontrol show nodes",
    "partitions.txt": "scontrol show partitions",
    "config.txt": "scontrol show config",
    "accounts.txt": "sacctmgr -P show assoc tree",
    "qos.txt": "sacctmgr -P show qos",
    "sshare.txt": "sshare -a -P",
}


def jobs(seed, count):
    """Each job's time of arrival and its options. They ask for about twice what there is."""
    draw, arrival = random.Random(seed), 0.0
    for number in range(count):
        user = draw.choices(list(TEAMS), [4, 2, 3, 1])[0]
        is_short = draw.random() < 0.25
        nodes = 1 if is_short or draw.random() < 0.9 else 2
        arrival += draw.expovariate(1 / 0.8)
        options = {
            "job-name": f"job{number}",
            "uid": user,
            "partition": "short" if is_short else "main",
            "qos": "high" if draw.random() < 0.15 else "normal",
            "nodes": nodes,
            "cpus-per-task": draw.choice([1, 1, 1, 2, 2, 4]),
            "time": draw.choice([1, 2, 5, 20]),
            "wrap": f"sleep {draw.randint(2, 10)}",
        }
        yield arrival, [f"--{name}={value}" for name, value in options.items()]


def main(seed, count):
    subprocess.run(["sh", "-ec", SETUP], check=True, stdout=subprocess.DEVNULL)
    began = time.monotonic()
    for arrival, options in jobs(seed, count):
        time.sleep(max(began + arrival - time.monotonic(), 0))
        subprocess.run(["sbatch", "-Q", "-D", "/", "-o", "/dev/null", *options], check=True)
    while (done := subprocess.check_output(EXPORTS["sacct.txt"].split())).count(
        b"COMPLETED"
    ) < count:
        if b"FAILED" in done:
            sys.exit("A job failed. Its user must be able to reach this folder.")
        time.sleep(2)
    for name, command in EXPORTS.items():
        Path(name).write_bytes(subprocess.check_output(command.split()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
