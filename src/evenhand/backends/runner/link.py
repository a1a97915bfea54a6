"""The other end of the runner's socket: starting the runner, and staying connected to it."""

import asyncio
import json
import resource
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from evenhand.backends.contract import Exit
from evenhand.backends.runner import scope
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.wire import Decoder, build, encode
from evenhand.model.errors import ServiceError
from evenhand.model.machines import Safeguard
from evenhand.model.process_files import is_locked, open_private, socket_address, usual_file_limits

_MOST_FAILED_STARTS = 3


class RunnerLink:
    def __init__(self, folder: RunnerFolder, use_cgroups: bool) -> None:
        self.limits: str | None = None
        self.weighable_cpus = 0
        self.safeguards: list[Safeguard] = []
        self._folder = folder
        self._use_cgroups = use_cgroups
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._runner: subprocess.Popen[bytes] | None = None

    def send(self, order: dict[str, Any]) -> None:
        if self._streams:
            self._streams[1].write(encode(order))

    async def listen(
        self, connected: Callable[[], None], exited: Callable[[list[Exit]], None]
    ) -> None:
        while True:
            reader, writer = await self.connect()
            try:
                connected()
                decoder = Decoder()
                with suppress(ConnectionError):
                    while data := await reader.read(1 << 16):
                        exited([Exit(**message) for message in decoder.feed(data)])
            finally:
                writer.close()
                self._streams = None

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        starts = 0
        while not self._streams:
            with suppress(ConnectionError, FileNotFoundError):
                await self._greet()
                continue
            ours_is_starting = self._runner and self._runner.poll() is None
            if not ours_is_starting and not is_locked(self._folder.lock):
                if starts > _MOST_FAILED_STARTS:
                    raise ServiceError(f"The runner does not start. See {self._folder.own_log}.")
                self._runner = self._start_runner(in_scope=not starts)
                starts += 1
            await asyncio.sleep(0.02)
        return self._streams

    async def _greet(self) -> None:
        """Connect, and retire a runner of another build.

        It may be of any release, so the messages `build` and `retire` can never change.
        """
        reader, writer = await asyncio.open_unix_connection(socket_address(self._folder.socket))
        hello = json.loads(await reader.readline() or "{}")
        if hello.get("build") == build(self._use_cgroups):
            self._streams, self.limits = (reader, writer), hello["limits"]
            self.weighable_cpus, self.safeguards = hello["weighable_cpus"], hello["safeguards"]
            return
        if hello and self._runner and self._runner.poll() is None:
            raise ServiceError("evenhand was upgraded while it ran. Start it again.")
        writer.write(encode({"retire": True}))
        await reader.read()
        writer.close()

    def _start_runner(self, in_scope: bool) -> subprocess.Popen[bytes]:
        self._folder.create()
        limits = "cgroups" if self._use_cgroups else "watchdog"
        command = [sys.executable, "-P", "-m", "evenhand.backends.runner"]
        command += [str(self._folder.path), limits]
        if in_scope:
            command = [*scope.command_prefix(), *command]
        # It outlives the server, so it must hold neither its terminal nor a pipe to its parent.
        with open(self._folder.own_log, "ab", opener=open_private) as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
                preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, usual_file_limits()),
            )
