"""Servers of guests as releases left them, in `guest_states/`: the database, and the domains.

`tests/offline.sh python -m tests.public.guest_states NAME` adds one, as root. The evenhand that
this Python has writes it. One that is there is never changed.
"""

import getpass
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import fromstring

from tests.libvirt_hosts import libvirt_hosts
from tests.libvirt_site import await_boot, create
from tests.live import PATIENCE, Site

STATES = Path(__file__).with_name("guest_states")
ENDED, RUNNING, WAITING = "1", "2", "3"

# So long that the date of opening does not matter.
_LEASE = "5000w"
_CONFIG = f"""\
images = {{ counter = "counter.img" }}
libvirt = {{ network = "", vcpus_per_cpu = {2 / os.cpu_count()} }}
consolidation = {{ rest = "0s" }}
flavours.tiny = {{ cpu = 1, memory = "32M", disk = "8M" }}
flavours.wide = {{ cpu = 2, memory = "32M", disk = "8M" }}
"""


def serve(site, hosts):
    options = ["--backend", "libvirt", *(f"--host={h.name}={h.uri}" for h in hosts.values())]
    return site.serve(None, _CONFIG, options)


def shown(site):
    return json.loads(site.cli("queue", "--all", "--json").stdout)["jobs"]


def _places(hosts):
    return {"@HOSTS@": str(hosts["east"].folder.parent), "@ACCOUNT@": getpass.getuser()}


def read(name, file, hosts):
    text = (STATES / name / file).read_text()
    for mark, value in _places(hosts).items():
        text = text.replace(mark, value)
    return text


def unpack(name, site, hosts):
    """Put the database in place, and boot the domains on new disks."""
    site.home.mkdir()
    with closing(sqlite3.connect(site.home / "evenhand.db")) as database:
        database.executescript(read(name, "evenhand.sql", hosts))
    for file in (STATES / name).glob("*/*.xml"):
        host, xml = hosts[file.parent.name], read(name, file.relative_to(STATES / name), hosts)
        disk = Path(fromstring(xml).find("devices/disk/source").get("file"))
        base = ["-b", host.pool / "counter.img", "-F", "raw"]
        command = ["qemu-img", "create", "-q", "-f", "qcow2", *base, disk, "8M"]
        subprocess.run(command, check=True, timeout=PATIENCE)
        shutil.chown(disk, "nobody")
        host.connection.defineXML(xml).create()


def _use(site, hosts):
    """West is drained, and east has no room for the guest that waits."""
    site.client.drain("west", reason="new disk")
    assert create(site, lease=_LEASE, name="ended", user="ana") == ENDED
    await_boot(hosts["east"], ENDED)
    site.client.cancel(ENDED)
    site.client.wait(ENDED, timeout=PATIENCE)
    assert create(site, lease=_LEASE, name="running", user="ana") == RUNNING
    await_boot(hosts["east"], RUNNING)
    assert create(site, lease=_LEASE, name="waiting", user="ben", flavour="wide") == WAITING


def _pack(site, hosts, out):
    import libvirt

    def save(path, text):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        for mark, value in _places(hosts).items():
            text = re.sub(rf"(?<![\w-]){re.escape(value)}\b", mark, text)
        (out / path).write_text(text)

    save("shown.json", json.dumps(shown(site), indent=1))
    site.client.stop()
    with closing(sqlite3.connect(site.home / "evenhand.db")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        save(
            "evenhand.sql", "\n".join([*database.iterdump(), f"PRAGMA user_version = {version};\n"])
        )
    for host in hosts.values():
        for domain in host.connection.listAllDomains():
            xml = domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
            # libvirt chose these for this computer's QEMU, and chooses again where it is opened.
            xml = re.sub(r" *<emulator>.*\n| machine='[^']*'", "", xml)
            save(f"{host.name}/{domain.name()}.xml", xml)


def _add(name):
    (out := STATES / name).mkdir(parents=True)
    with libvirt_hosts() as daemons, tempfile.TemporaryDirectory() as folder:
        hosts, site = {host.name: host for host in daemons}, Site(Path(folder))
        try:
            _use(serve(site, hosts), hosts)
            _pack(site, hosts, out)
        finally:
            site.close()


if __name__ == "__main__":
    _add(sys.argv[1])
