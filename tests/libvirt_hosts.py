"""Real libvirt daemons with QEMU, each with folders and a name of its own."""

import os
import shutil
import struct
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.live import PATIENCE, assert_offline, eventually

QEMU_CONF = """
stdio_handler = "file"
security_driver = "none"
cgroup_controllers = []
namespaces = []
migration_port_min = {port}
migration_port_max = {port_after}
"""
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


class Daemon:
    def __init__(self, folder, image, port):
        self.name, self.folder, self.pool = folder.name, folder, folder / "pool"
        settings = folder / "config" / "libvirt"
        for each in (settings, self.pool, folder / "run"):
            each.mkdir(parents=True)
        (settings / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        (settings / "qemu.conf").write_text(QEMU_CONF.format(port=port, port_after=port + 50))
        shutil.copy(image, self.pool / "counter.img")
        subprocess.run(["chown", "-R", "nobody:nogroup", folder], check=True)
        self.uri = f"qemu+unix:///session?socket={folder}/run/libvirt/libvirt-sock"
        self.start()
        xml = (
            f"<pool type='dir'><name>default</name><target><path>{self.pool}</path></target></pool>"
        )
        pool = self.connection.storagePoolDefineXML(xml)
        pool.setAutostart(True)
        pool.create()

    def start(self):
        import libvirt

        folders = {"XDG_CONFIG_HOME": "config", "XDG_RUNTIME_DIR": "run", "HOME": ""}
        named = f'hostname {self.name} && exec "$@"'
        self.process = subprocess.Popen(
            ["unshare", "--uts", "sh", "-c", named, "-", *AS_NOBODY, "libvirtd"],
            env={"PATH": "/usr/sbin:/usr/bin"}
            | {k: str(self.folder / v) for k, v in folders.items()},
            cwd="/",
            stderr=subprocess.DEVNULL,
        )

        def connect():
            with suppress(libvirt.libvirtError):
                return libvirt.open(self.uri)

        eventually((self.folder / "run/libvirt/libvirt-sock").exists)
        self.connection = eventually(connect)

    def kill(self):
        """Its guests go on."""
        self.process.kill()
        self.process.wait(PATIENCE)

    def qemus(self):
        return [
            each
            for each in psutil.process_iter(["cmdline"])
            if "-name" in (each.info["cmdline"] or ())
            and str(self.folder) in str(each.info["cmdline"])
        ]

    def domain(self, id):
        """The one of a job that is no array, on a server that has had none."""
        found = (each for each in self.connection.listAllDomains() if f"-{id}.1.0." in each.name())
        return next(found, None)

    def peek(self, id, address):
        import libvirt

        return struct.unpack(
            "<I", self.domain(id).memoryPeek(address, 4, libvirt.VIR_MEMORY_PHYSICAL)
        )[0]

    def boots_on_disk(self, id):
        (overlay,) = self.pool.glob(f"*-{id}.1.0.*.qcow2")
        with tempfile.NamedTemporaryFile() as raw:
            command = [
                "qemu-img",
                "dd",
                "-U",
                "bs=512",
                "count=2",
                f"if={overlay}",
                f"of={raw.name}",
            ]
            subprocess.run(command, check=True)
            return struct.unpack_from("<I", Path(raw.name).read_bytes(), 512)[0]


@contextmanager
def libvirt_hosts():
    assert_offline()
    folder = Path(tempfile.mkdtemp(prefix="vm"))
    folder.chmod(0o755)
    source, image = Path(__file__).parent / "backends" / "counter.s", folder / "counter.img"
    subprocess.run(["as", "--32", "-o", folder / "counter.o", source], check=True)
    subprocess.run(
        ["objcopy", "-O", "binary", "-j", ".text", folder / "counter.o", image], check=True
    )
    os.truncate(image, 1 << 20)
    daemons = []
    try:
        for name, port in (("east", 49152), ("west", 49252)):
            daemons.append(Daemon(folder / name, image, port))
        yield daemons
    finally:
        for daemon in daemons:
            daemon.kill()
            for qemu in daemon.qemus():
                qemu.kill()
        shutil.rmtree(folder)
