"""The echo of a keystroke through a job's terminal, beside a local pseudo-terminal's."""

import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.figures import Figure, interleaved
from tests.live import Site
from tests.ray_cluster import ray_cluster
from tests.terminal import Terminal

KEYS = 200
# The program echoes, as a shell does, and not the kernel.
ECHO = "sh", "-c", "stty raw -echo; echo ready; exec cat"


def echo_milliseconds(terminal):
    times = []
    for _ in range(KEYS):
        began = time.perf_counter()
        terminal.type("x")
        terminal.expect("x")
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.005)
    return statistics.median(times)


def figure(work, site):
    with (
        Terminal(lambda *command, **options: subprocess.Popen(command, **options), *ECHO) as local,
        Terminal(site.popen, "run", "--pty", "--", *ECHO) as ours,
    ):
        local.expect("ready"), ours.expect("ready")
        times = interleaved(
            ours=lambda: echo_milliseconds(ours), local=lambda: echo_milliseconds(local)
        )
    plain = statistics.median(times["local"])
    beside = f"{statistics.median(times['ours']) / plain:.0f} × a local one's {plain:.2f} ms"
    return Figure(work, times["ours"], "ms", 10, beside=beside)


def figures():
    for work in ("A keystroke's echo", "The same on a Ray node"):
        with ExitStack() as stack:
            # The cluster comes first, since the site takes Ray's token from the environment.
            cluster = stack.enter_context(ray_cluster(["mid"])) if "Ray" in work else None
            site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            if cluster:
                site.serve(None, "", cluster.options)
            else:
                site.serve()
            stack.callback(site.close)
            stack.callback(site.drain)
            yield figure(work, site)
