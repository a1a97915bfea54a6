"""The runner's socket. One thread, so that forking is safe."""

import math
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

from evenhand.backends.contract import Exit, Launch
from evenhand.backends.runner import processes, scope
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limits
from evenhand.backends.runner.pool import Pool
from evenhand.backends.runner.runs import Runs
from evenhand.backends.runner.wire import Decoder, build, encode
from evenhand.model.machines import Safeguard
from evenhand.model.process_files import open_private, socket_address, try_lock

_FIRST_CONNECTION_SECONDS = 10.0
_POLL_MILLISECONDS = 200


def run_runner(folder: RunnerFolder, use_cgroups: bool) -> None:
    """Serve one server at a time, and end when there is neither a server nor a job."""
    if not try_lock(open_private(folder.lock, os.O_RDWR), patience=0.5):
        return
    processes.adopt_orphans()
    # Our keepers end their jobs. If a server is still there, it starts a runner in a new scope.
    signal.signal(scope.SHUTDOWN, lambda *_: os._exit(0))
    folder.socket.unlink(missing_ok=True)
    with (
        closing(Limits(folder, use_cgroups)) as limits,
        socket.create_server(socket_address(folder.socket), family=socket.AF_UNIX) as listener,
    ):
        hello = {
            "build": build(use_cgroups),
            "limits": limits.kind,
            "weighable_cpus": limits.weighable_cpus,
            "safeguards": _safeguards(limits),
        }
        poller = select.poll()
        pool = Pool(folder, poller)
        try:
            _Loop(Runs(folder, limits, pool), listener, hello).run(poller)
        finally:
            pool.dismiss(math.inf)


def _safeguards(limits: Limits) -> list[Safeguard]:
    able = limits.safeguards()
    if scope.is_inside():
        able.append("orderly_shutdown")
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY:
        able.append("unlimited_memlock")
    return able


class _Loop:
    def __init__(self, runs: Runs, listener: socket.socket, hello: dict[str, Any]) -> None:
        self._runs = runs
        self._hello = hello
        self._listener = listener
        self._server: socket.socket | None = None
        self._decoder = Decoder()
        self._expect_until = time.monotonic() + _FIRST_CONNECTION_SECONDS

    def run(self, poller: "select.poll") -> None:
        while self._server or self._runs.busy or time.monotonic() < self._expect_until:
            timeout = _POLL_MILLISECONDS if self._runs.needs_polling or not self._server else None
            # The old connection is read to its end before the next, so that orders keep in order.
            source = (self._server or self._listener).fileno()
            poller.register(source, select.POLLIN)
            ready = {descriptor for descriptor, _ in poller.poll(timeout)}
            poller.unregister(source)
            self._report(self._runs.collect(ready))
            if source in ready:
                self._receive(self._server) if self._server else self._accept()
                self._report(self._runs.collect(set()))

    def _accept(self) -> None:
        self._server, _ = self._listener.accept()
        self._decoder, self._expect_until = Decoder(), 0.0
        with suppress(ConnectionError):
            self._server.sendall(encode(self._hello))
        self._report(self._runs.ended.values())

    def _receive(self, server: socket.socket) -> None:
        try:
            data = server.recv(1 << 16)
        except ConnectionError:
            data = b""
        for message in self._decoder.feed(data):
            self._obey(message)
        if not data:
            server.close()
            self._server = None

    def _obey(self, message: dict[str, Any]) -> None:
        match message:
            case {"start": launch}:
                self._runs.start(Launch(**launch))
            case {"stop": run, "evicting": evicting, "note": note}:
                self._runs.stop(run, evicting, note)
            case {"weigh": bids, "machine": machine}:
                self._runs.limits.weigh(machine, bids)
            case {"forget": run}:
                self._runs.forget(run)
            case {"retire": True}:
                # The keepers carry on, and the next runner finds them by their records.
                raise SystemExit

    def _report(self, exits: Iterable[Exit]) -> None:
        if self._server and (data := b"".join(encode(vars(exit)) for exit in exits)):
            with suppress(ConnectionError):
                self._server.sendall(data)
