"""Runs in the guest: each line on the second serial port is a script, and gets a line back."""

import json
import os
import subprocess
import tempfile
import tty

port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
tty.setraw(port)
environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}
with os.fdopen(port, "rb") as requests, os.fdopen(os.dup(port), "wb") as replies:
    replies.write(b'"ready"\n')
    replies.flush()
    for line in requests:
        # Not a pipe, which a process left in the background would hold open.
        with tempfile.TemporaryFile() as output:
            code = subprocess.call(
                ["bash", "-eo", "pipefail", "-c", json.loads(line)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd="/",
            )
            output.seek(0)
            replies.write(json.dumps([code, output.read().decode()]).encode() + b"\n")
        replies.flush()
