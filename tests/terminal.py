"""A real pseudo-terminal that a test types into."""

import fcntl
import os
import re
import select
import subprocess
import termios
import time

from tests.live import PATIENCE


class Terminal:
    def __init__(self, popen, *arguments, size=(24, 80)):
        self.master, slave = os.openpty()
        self.resize(*size)
        self.process = popen(
            *arguments,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Reads up to the first match."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern.encode(), self.unread)):
            ready, _, _ = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))
            try:
                data = os.read(self.master, 1 << 16) if ready else b""
            except OSError:
                data = b""
            assert data, f"no {pattern!r} in {self.unread[-2000:]!r}"
            self.unread += data
        self.unread = self.unread[match.end() :]
        return match[match.lastindex or 0].decode()

    def ask(self, line):
        """What a line for a shell prints."""
        self.type(f'echo "<$({line})"">"\n')
        return self.expect(r"<([^$<>]*)>")

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def exit_code(self):
        def has_exited():
            if select.select([self.master], [], [], 0.02)[0]:
                try:
                    self.unread += os.read(self.master, 1 << 16)
                except OSError:
                    time.sleep(0.02)
            return self.process.poll() is not None

        deadline = time.monotonic() + PATIENCE
        while not has_exited():
            assert time.monotonic() < deadline, self.unread
        return self.process.returncode

    def hang_up(self):
        """As when an SSH connection drops."""
        if self.master is not None:
            os.close(self.master)
            self.master = None
            try:
                self.process.wait(PATIENCE)
            except subprocess.TimeoutExpired:
                self.process.kill()
                raise
