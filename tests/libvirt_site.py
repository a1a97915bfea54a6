"""A server on the two test daemons, and the steps that tests of its guests share."""

import os

import pytest

from tests.libvirt_hosts import libvirt_hosts
from tests.live import Site, eventually

TICKS = 0x9000
CONFIG = f"""
images = {{ counter = "counter.img", grub = "grub.img", missing = "missing.img" }}
libvirt = {{ network = "", vcpus_per_cpu = {2 / os.cpu_count()} }}
consolidation = {{ rest = "0s" }}
[flavours]
tiny = {{ cpu = 1, memory = "32M", disk = "8M" }}
wide = {{ cpu = 2, memory = "32M", disk = "8M" }}
roomy = {{ cpu = 2, memory = "192M", disk = "64M" }}
"""
FOREIGN = """<domain type='qemu'><name>theirs</name><memory unit='MiB'>32</memory>
<os><type>hvm</type></os></domain>"""


@pytest.fixture(scope="module")
def hosts():
    with libvirt_hosts() as hosts:
        yield {host.name: host for host in hosts}


@pytest.fixture(scope="module")
def server(hosts, tmp_path_factory):
    options = ["--backend", "libvirt", *(f"--host={h.name}={h.uri}" for h in hosts.values())]
    site = Site(tmp_path_factory.mktemp("vms")).serve(None, CONFIG, options)
    yield site
    site.close()


@pytest.fixture
def lab(server, hosts):
    yield server
    server.drain()
    server.client.resume(*hosts)
    eventually(
        lambda: not any(host.qemus() or host.connection.listAllDomains() for host in hosts.values())
    )


def create(lab, **options):
    return lab.client.create_guest(**{"lease": "1h", "image": "counter", **options})


def booted_on(lab, hosts, name, **options):
    others = [other for other in hosts if other != name]
    for other in others:
        lab.client.drain(other)
    id = create(lab, **options)
    lab.client.resume(*others)
    await_boot(hosts[name], id)
    return id


def await_boot(host, id):
    eventually(lambda: host.domain(id) and host.domain(id).isActive())
    eventually(lambda: host.peek(id, 0x8000) == 1)
    assert_computes(host, id)


def assert_computes(host, id):
    before = host.peek(id, TICKS)
    return eventually(lambda: (now := host.peek(id, TICKS)) > before and now)


def settled_on(lab, id):
    job = lab.client.job(id)
    return job.machines[0] if (job.state, job.reason) == ("running", None) else None
