"""A real Ray cluster on loopback, kept from contacting anything else."""

import re
import shutil
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.live import assert_offline, eventually

GIB = 2**30
NODES = {
    "big": {
        "num_cpus": 4,
        "memory": 8 * GIB,
        "num_gpus": 2,
        "resources": {"accelerator_type:T4": 1},
    },
    "mid": {"num_cpus": 2, "memory": 6 * GIB, "resources": {"Licence": 1}},
    "small": {"num_cpus": 1, "memory": 1 * GIB},
}


class RayCluster:
    def __init__(self, folder, names, token):
        from ray.cluster_utils import Cluster

        self.folder = folder
        self._earlier = set(psutil.process_iter())
        self.cluster = Cluster(enable_token_auth=token)
        self.nodes = {}
        self.add(names[0], include_dashboard=False)
        for name in names[1:]:
            self.add(name)
        self.options = ["--backend", "ray", "--address", self.cluster.address]

    def add(self, name, **head):
        self.nodes[name] = self.cluster.add_node(
            node_ip_address="127.0.0.1",
            object_store_memory=80 << 20,
            labels={"evenhand-machine": name},
            **NODES[name],
            **head,
        )

    def kill(self, name):
        self.cluster.remove_node(self.nodes.pop(name), allow_graceful=False)

    def relay(self, name):
        (raylet,) = self.nodes[name].all_processes["raylet"]
        workers = psutil.Process(raylet.process.pid).children()
        return next(each for each in workers if "ray::Relay" in "".join(each.cmdline()))

    def processes(self):
        """All that were started for it. Ray's workers overwrite their environment."""
        return [
            each
            for each in psutil.process_iter(["environ", "cmdline", "status"])
            if each not in self._earlier
            and each.info["status"] != psutil.STATUS_ZOMBIE
            and (
                str(self.folder) in str(each.info)
                or ("ray::" in str(each.info["cmdline"]) and _shares_our_network(each.pid))
            )
        ]


def _shares_our_network(pid):
    theirs = Path(f"/proc/{pid}/ns/net")
    return theirs.exists() and theirs.samefile("/proc/self/ns/net")


class _UsageStub(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def ray_cluster(names=tuple(NODES), token=True):
    assert_offline()
    folder = Path(tempfile.mkdtemp(prefix="ray"))
    # With this file, Ray asks no cloud's metadata address where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _UsageStub) as stub,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        for name, value in {
            "HOME": folder,
            "XDG_STATE_HOME": folder / "state",
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{stub.server_port}/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
            "RAY_AUTH_TOKEN": "not-a-real-ray-token" if token else "",
            "RAY_enable_worker_prestart": 0,
            "RAY_prestart_worker_first_driver": 0,
        }.items():
            patch.setenv(name, str(value))
        import ray

        cluster = RayCluster(folder, names, token)
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.cluster.shutdown()
            stub.shutdown()
        # Ray's own agents look for a killed head for a minute before they end.
        for each in cluster.processes():
            if re.search(r"ray::(Dashboard|RuntimeEnv)Agent", str(each.info["cmdline"])):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        with suppress(AssertionError):
            eventually(lambda: not cluster.processes())
        assert [each.info["cmdline"] for each in cluster.processes()] == []
        shutil.rmtree(folder)
