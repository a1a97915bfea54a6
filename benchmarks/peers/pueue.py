"""Runs `true` through pueue, in a home folder of its own."""

import json
import os
import subprocess
import tempfile
import time

from tests.live import eventually


def run_jobs(jobs, slots):
    with tempfile.TemporaryDirectory() as home:
        options = {"env": {"PATH": os.environ["PATH"], "HOME": home}, "cwd": home}

        def pueue(*arguments, check=True):
            return subprocess.run(
                ["pueue", *arguments], check=check, capture_output=True, **options
            )

        daemon = subprocess.Popen(["pueued"], stdout=subprocess.DEVNULL, **options)
        try:
            eventually(lambda: pueue("parallel", str(slots), check=False).returncode == 0)
            began = time.perf_counter()
            for _ in range(jobs):
                pueue("add", "true")
            # `pueue wait` looks only every two seconds.
            eventually(lambda: _successes(pueue("status", "--json").stdout) == jobs)
            return time.perf_counter() - began
        finally:
            daemon.terminate()
            daemon.wait()


def _successes(status):
    states = (task["status"] for task in json.loads(status)["tasks"].values())
    return sum(state.get("Done", {}).get("result") == "Success" for state in states)
