"""Jobs as processes on this machine, through its runner."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from evenhand.backends.contract import Exit, Launch, Listener
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.wire import Decoder, encode
from evenhand.model.home import is_locked, socket_address


class LocalBackend:
    def __init__(self, folder: Path) -> None:
        self._folder = RunnerFolder(folder)
        self._folder.create()
        self._writer: asyncio.StreamWriter | None = None
        self._runner: subprocess.Popen[bytes] | None = None

    async def watch(self, listener: Listener) -> None:
        while True:
            reader, self._writer = await self._connect()
            try:
                listener.connected()
                decoder = Decoder()
                with suppress(ConnectionError):
                    while data := await reader.read(1 << 16):
                        listener.exited([Exit(**message) for message in decoder.feed(data)])
            finally:
                self._writer.close()
                self._writer = None

    def start(self, launch: Launch) -> None:
        self._send({"start": asdict(launch)})

    def stop(self, run: str, *, evicting: bool = False) -> None:
        self._send({"stop": run, "evicting": evicting})

    def forget(self, run: str) -> None:
        self._send({"forget": run})

    async def read_log(self, log: str, stderr: bool, offset: int, most: int) -> bytes:
        return self._folder.read_log(log, stderr, offset, most)

    def _send(self, message: dict[str, Any]) -> None:
        if self._writer:
            self._writer.write(encode(message))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while True:
            with suppress(ConnectionError, FileNotFoundError):
                return await asyncio.open_unix_connection(socket_address(self._folder.socket))
            ours_is_starting = self._runner and self._runner.poll() is None
            if not ours_is_starting and not is_locked(self._folder.lock):
                self._runner = self._start_runner()
            await asyncio.sleep(0.02)

    def _start_runner(self) -> subprocess.Popen[bytes]:
        # It outlives the server, so it must hold neither its terminal nor a pipe to its parent.
        with self._folder.own_log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "evenhand.backends.runner", self._folder.path],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
