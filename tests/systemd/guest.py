"""A guest under software emulation, with no network. Scripts reach it by a serial port."""

import json
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager

PATIENCE = 300
CURL = "curl -sS --fail-with-body --unix-socket /run/evenhand/socket"
KERNEL_LINE = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet norandmaps mitigations=off "
    "systemd.journald.forward_to_console=1"
)


class Guest:
    def __init__(self, link):
        self._link = link
        self._replies = link.makefile("rb")
        self.await_boot()

    def await_boot(self):
        while b"ready" not in (line := self._replies.readline()):
            assert line, "the guest is gone"

    def try_sh(self, script, user=None):
        """The exit code and the output. A user's script runs outside any login."""
        if user:
            ids = f"--reuid={user} --regid={user} --init-groups --reset-env"
            script = f"cd /home/{user}; setpriv {ids} bash -ec {shlex.quote(script)}"
        self._link.sendall(json.dumps(script).encode() + b"\n")
        return json.loads(self._replies.readline())

    def sh(self, script, user=None):
        code, output = self.try_sh(script, user)
        assert code == 0, output
        return output.strip()

    def until(self, test):
        self.sh(f"timeout {PATIENCE // 2} sh -c {shlex.quote(f'until {test}; do sleep 0.3; done')}")

    def call(self, route, body=None, user=None):
        """Through curl, since starting Python takes seconds here."""
        sent = "" if body is None else f"--json {shlex.quote(json.dumps(body))}"
        return self.sh(f"{CURL} {sent} 'http://evenhand/v1/{route}'", user)

    def submit(self, user, script, cpu=0.1, memory=100 << 20, gpu=0, **fields):
        resources = {"cpu": cpu, "memory": memory, "gpu": gpu}
        place = {"folder": f"/home/{user}", "environment": {"PATH": "/usr/bin"}}
        body = {"command": ["sh", "-c", script], "resources": resources, **place, **fields}
        return json.loads(self.call("jobs", body, user))["id"]

    def job(self, id):
        return json.loads(self.call(f"jobs/{id}"))

    def wait(self, id):
        """The job once it has ended, with its output."""
        deadline = time.monotonic() + PATIENCE
        while not json.loads(self.call("wait", {"ids": [id]}))["finished"]:
            assert time.monotonic() < deadline, self.job(id)
        return self.job(id) | {"output": self.call(f"jobs/{id}/logs")}

    def cancel_all(self):
        for user in ("ana", "ben"):
            self.call("cancel", {}, user)
            assert json.loads(self.call("wait", {}, user))["finished"]

    def reboot(self):
        self._link.sendall(json.dumps("systemctl reboot").encode() + b"\n")
        self.await_boot()


@contextmanager
def booted(kernel, disk):
    ours, theirs = socket.socketpair()
    ours.settimeout(PATIENCE * 3)
    options = f"""-accel tcg -cpu Haswell-noTSX,check=off -smp 2 -m 2G -nodefaults -nic none
        -display none -device nvme,drive=disk,serial=disk
        -chardev socket,id=link,fd={theirs.fileno()} -serial file:console.log -serial chardev:link
        -drive file={disk.name},format=raw,if=none,id=disk,cache=unsafe"""
    command = ["qemu-system-x86_64", *options.split(), "-kernel", kernel, "-append", KERNEL_LINE]
    with theirs:
        qemu = subprocess.Popen(command, cwd=disk.parent, pass_fds=[theirs.fileno()])
    try:
        yield Guest(ours)
    finally:
        qemu.kill(), qemu.wait(), ours.close()
        disk.unlink()
