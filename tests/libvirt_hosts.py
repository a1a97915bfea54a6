"""Real libvirt daemons with QEMU, each with folders and a name of its own."""

import os
import re
import select
import shutil
import struct
import subprocess
import tempfile
import tty
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import fromstring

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
LIBVIRT_GUESTS = Path("/usr/lib/libvirt/libvirt-guests.sh")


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
        self.set_uptime(10**6)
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
        own = f'hostname {self.name} && mount --bind {self.folder}/stat /proc/stat && exec "$@"'
        self.process = subprocess.Popen(
            ["unshare", "--uts", "--mount", "sh", "-c", own, "-", *AS_NOBODY, "libvirtd"],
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

    def set_uptime(self, seconds):
        """libvirt reads its host's CPU times from /proc/stat."""
        times = f"0 0 0 {seconds * os.sysconf('SC_CLK_TCK')} 0 0 0 0 0 0"
        others = [line for line in Path("/proc/stat").read_text().splitlines() if line[:3] != "cpu"]
        (self.folder / "stat").write_text("\n".join([f"cpu {times}", f"cpu0 {times}", *others, ""]))

    def power_off(self):
        self.kill()
        for qemu in self.qemus():
            qemu.kill()
        eventually(lambda: not self.qemus())
        shutil.rmtree(self.folder / "run/libvirt")
        self.set_uptime(0)

    def libvirt_guests(self, action, **settings):
        """Debian's script, which systemd runs as a host goes down and comes up."""
        own = self.folder / "guests"
        for each in ("default", "lib/libvirt", "lock"):
            (own / each).mkdir(parents=True, exist_ok=True)
        lines = (f'{key}="{value}"\n' for key, value in {"URIS": self.uri, **settings}.items())
        (own / "default/libvirt-guests").write_text("".join(lines))
        script, count = re.subn(
            r"(?m)^(sysconfdir|localstatedir)=.*", rf'\1="{own}"', LIBVIRT_GUESTS.read_text()
        )
        assert count == 2, "it would use this computer's settings, and so its guests"
        subprocess.run(["sh", "-c", script, "libvirt-guests", action], timeout=PATIENCE)

    def ask(self, id, command):
        """The one word that a command prints in the shell on a guest's console, once it is up."""
        eventually(lambda: self.is_running(id))
        console = fromstring(self.domain(id).XMLDesc()).find("devices/console").get("tty")
        mark, heard = uuid.uuid4().hex[:8], b""
        with open(console, "r+b", 0, opener=lambda p, f: os.open(p, f | os.O_NOCTTY)) as line:
            tty.setraw(line)

            def listen():
                nonlocal heard
                if select.select([line], [], [], 1)[0]:
                    heard += line.read(4096)
                else:
                    line.write(f"\necho {mark}=$({command})=\n".encode())
                return re.search(rf"{mark}=([\w-]*)=", heard.decode(errors="replace"))

            return eventually(listen)[1]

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

    def is_running(self, id):
        import libvirt

        return (domain := self.domain(id)) and domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING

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
