"""Debian's Slurm, unpacked and never installed, so that no real `sbatch` is on the PATH.

`python -m tests.slurm.real` fetches it, which needs the network that the tests do not have.
"""

import shutil
import subprocess
from pathlib import Path

TREE = Path(__file__).parents[2] / "build" / "slurm"
PACKAGES = """slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin
munge libmunge2 libhwloc15 liblua5.1-0 libnuma1 mariadb-server-core mariadb-client-core libmariadb3
liburing2 libpmem1 libndctl6 libdaxctl1"""


def fetch():
    shutil.rmtree(TREE, ignore_errors=True)
    TREE.mkdir(parents=True)
    subprocess.run(["apt-get", "-qq", "download", *PACKAGES.split()], cwd=TREE, check=True)
    for package in TREE.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, TREE], check=True)
    for daemon in TREE.glob("usr/sbin/*-wlm"):
        daemon.with_name(daemon.name.removesuffix("-wlm")).symlink_to(daemon.name)
    (TREE / "whole").touch()


def beside_slurm(state, *command):
    """The words that run a command beside a fresh cluster, which ends with it."""
    spaces = "--mount", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
    return [
        "unshare",
        *spaces,
        "bash",
        Path(__file__).with_name("cluster.sh"),
        TREE,
        state,
        *command,
    ]


if __name__ == "__main__":
    fetch()
