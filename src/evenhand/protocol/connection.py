"""Reaching the server, and starting a personal one where there is none."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import httpx

from evenhand.model import limits
from evenhand.model.errors import InputError, ServiceError
from evenhand.model.files import writing
from evenhand.model.home import Home, is_locked, socket_address
from evenhand.model.notices import notice
from evenhand.protocol.messages import LONGEST_POLL

_SHARED_SOCKET = Path("/run/evenhand/socket")
_START_SECONDS = 120.0
_RESTART_SECONDS = 15.0
_POLL_SECONDS = 0.05


class NoServerError(ServiceError):
    pass


class Connection:
    def __init__(self, server: str | Path | None) -> None:
        server = server or os.environ.get("EVENHAND_SERVER")
        if not server and not os.environ.get("EVENHAND_HOME") and _SHARED_SOCKET.exists():
            server = _SHARED_SOCKET
        self._own_home = None if server else Home.default()
        self.socket = self._own_home.socket if self._own_home else Path(str(server))
        self._http: httpx.Client | None = None

    def close(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> httpx.Response:
        """Send a request once, starting a personal server first if need be."""
        try:
            return self.send(method, route, body, **query)
        except NoServerError:
            if not self._own_home:
                raise
        starter = _Starter(self._own_home)
        while True:
            starter.advance()
            try:
                return self.send(method, route, body, **query)
            except NoServerError:
                time.sleep(_POLL_SECONDS)

    def poll(self, method: str, route: str, body: Any = None, **query: Any) -> httpx.Response:
        """Send a request that is safe to repeat. Waits out a restart, but never undoes a stop."""
        deadline = None
        while True:
            try:
                return self.send(method, route, body, **query)
            except ServiceError:
                deadline = deadline or time.monotonic() + _RESTART_SECONDS
                if time.monotonic() > deadline and not self.server_is_alive():
                    raise
                time.sleep(_POLL_SECONDS)

    def send(self, method: str, route: str, body: Any = None, **query: Any) -> httpx.Response:
        # json.dumps escapes bytes that are not UTF-8, which an environment may hold.
        content = None if body is None else json.dumps(body)
        limits.REQUEST_BYTES.check(len(content or ""), "The command and its environment")
        try:
            response = self._client().request(method, route, content=content, params=query)
        except (httpx.ConnectError, OSError) as error:
            raise NoServerError(
                f"No server answers at {self.socket} ({error}). Start one with `evenhand serve`."
            ) from None
        except httpx.TransportError:
            raise ServiceError(
                "The server went away before it answered. `evenhand queue` shows what it has."
            ) from None
        if response.is_success:
            return response
        is_ours = response.headers.get("content-type") == "application/json"
        message = response.json()["error"] if is_ours else "The server failed. See its log."
        raise (InputError if response.is_client_error else ServiceError)(message)

    def server_is_alive(self) -> bool:
        return bool(self._own_home and is_locked(self._own_home.server_lock))

    def _client(self) -> httpx.Client:
        if self._http is None:
            # With no keep-alive, a refused connection is the only sign of a missing server.
            transport = httpx.HTTPTransport(
                uds=socket_address(self.socket),
                verify=False,
                limits=httpx.Limits(max_keepalive_connections=0),
            )
            self._http = httpx.Client(
                transport=transport,
                base_url="http://evenhand/v1",
                headers={"content-type": "application/json"},
                timeout=LONGEST_POLL + 30,
                trust_env=False,
            )
        return self._http


class _Starter:
    """Several clients may start a server at once: one takes the lock and the rest bow out."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._deadline = time.monotonic() + _START_SECONDS
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def advance(self) -> None:
        home = self._home
        if time.monotonic() > self._deadline:
            raise ServiceError(f"The server at {home.socket} does not answer. See its log.")
        if self._process and self._process.poll():
            said = home.server_log.read_bytes()[self._log_start :].decode(errors="replace")
            raise ServiceError(
                f"The server did not start. {said.strip().removeprefix('evenhand: ')}\n"
                "It uses the files of the last `evenhand serve`; run that again to give it others."
            )
        with writing(home.path):
            starting = self._process and self._process.returncode is None
            if not starting and not is_locked(home.server_lock):
                self._start()

    def _start(self) -> None:
        self._home.create()
        notice(f"Starting a personal server in {self._home.path}. `evenhand stop` ends it.")
        with self._home.server_log.open("ab") as log:
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-m", "evenhand", "serve", "--as-before"],
                env={**os.environ, "EVENHAND_HOME": str(self._home.path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )
