"""Reaching the server, and starting a personal one where there is none."""

import http.client
import io
import json
import os
import re
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from evenhand.model import limits
from evenhand.model.errors import InputError, ServiceError, UnknownError
from evenhand.model.home import SHARED_SOCKET, Home, clients_use_shared_server
from evenhand.model.notices import notice
from evenhand.model.process_files import is_locked
from evenhand.protocol import addresses
from evenhand.protocol.messages import KEY_HEADER
from evenhand.protocol.steps import PROTOCOL

_START_SECONDS = 120.0
_RESTART_SECONDS = 60.0
_GAP_SECONDS = 10.0
_POLL_SECONDS = 0.05


class NoServerError(ServiceError):
    """The request was not delivered."""


class _InterruptedError(ServiceError):
    pass


class Reply:
    """Read it to its end, once."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._connection = connection
        self._response = connection.getresponse()
        self.status = self._response.status
        self.headers = self._response.headers

    def chunks(self) -> Iterator[bytes]:
        with closing(self._connection), _exchanging():
            while chunk := self._response.read(1 << 16):
                yield chunk
            if self._response.length:
                raise http.client.IncompleteRead(b"")

    def read(self) -> bytes:
        with closing(self._connection), _exchanging():
            return self._response.read()

    def json(self) -> Any:
        return json.loads(self.read())


class Connection:
    """Each request connects anew, so a refused connection is the only sign of a missing server."""

    def __init__(self, server: str | Path | None = None, token: str | None = None) -> None:
        server = server or os.environ.get("EVENHAND_SERVER")
        if not server and clients_use_shared_server():
            server = SHARED_SOCKET
        self._own_home = None if server else Home.default()
        self.address = str(self._own_home.socket if self._own_home else server)
        self._headers = {"content-type": "application/json", "connection": "close"}
        token = (token or os.environ.get("EVENHAND_TOKEN", "")).strip()
        if token and addresses.is_url(self.address):
            if not re.fullmatch(r"[\w-]+", token, re.ASCII):
                raise InputError("EVENHAND_TOKEN is not a token. Copy it again.")
            self._headers["authorization"] = f"Bearer {token}"

    def call(self, method: str, route: str, body: Any = None, **query: Any) -> Reply:
        """Send a request once, starting a personal server first if need be."""
        try:
            return self.send(method, route, body, **query)
        except NoServerError:
            if not self._own_home:
                raise
        self.refuse_if_elsewhere()
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            # Several clients may start a server at once: one takes the lock and the rest bow out.
            if not self.server_is_alive():
                _start_server(self._own_home)
            try:
                return self.send(method, route, body, **query)
            except NoServerError:
                time.sleep(_POLL_SECONDS)
        raise ServiceError(f"The server at {self.address} does not answer. See its log.")

    def repeat(self, route: str, body: Any, key: str | None = None) -> Any:
        """Post a request that its key, or its nature, makes safe to send until it is answered."""
        key, deadline, cause = key or f"{time.time_ns():x}-{os.urandom(8).hex()}", None, None
        if not re.fullmatch(r"[!-~]{1,200}", key):
            raise InputError("The idempotency key is not 1 to 200 ASCII signs without spaces.")
        while True:
            try:
                return self.call("POST", route, body, key=key).json()
            except (NoServerError, _InterruptedError) as error:
                if deadline is None:
                    is_unsent = isinstance(error, NoServerError)
                    if is_unsent and not self._has_served():
                        raise
                    cause = error
                    deadline = time.monotonic() + (_GAP_SECONDS if is_unsent else _RESTART_SECONDS)
                elif isinstance(error, _InterruptedError):
                    cause = error
                if time.monotonic() > deadline:
                    raise cause or error from None
                time.sleep(_POLL_SECONDS)

    def _has_served(self) -> bool:
        """Whether a server ran at this address, and so may only be restarting."""
        if addresses.is_url(self.address):
            return False
        return "EVENHAND_JOB_ID" in os.environ or os.access(self._home().server_lock, os.F_OK)

    def _home(self) -> Home:
        return Home(Path(self.address).resolve().parent)

    def poll(self, method: str, route: str, body: Any = None, **query: Any) -> tuple[Reply, bytes]:
        """Send a request that is safe to repeat. Waits out a restart, but never undoes a stop."""
        deadline = None
        while True:
            try:
                reply = self.send(method, route, body, **query)
                return reply, reply.read()
            except (NoServerError, _InterruptedError):
                deadline = deadline or time.monotonic() + _RESTART_SECONDS
                if time.monotonic() > deadline and not self.server_is_alive():
                    raise
                time.sleep(_POLL_SECONDS)

    def send(
        self, method: str, route: str, body: Any = None, *, key: str | None = None, **query: Any
    ) -> Reply:
        # json.dumps escapes bytes that are not UTF-8, which an environment may hold.
        content = None if body is None else json.dumps(body, default=vars).encode()
        limits.REQUEST_BYTES.check(len(content or b""), "The command and its environment")
        given = {name: value for name, value in query.items() if value is not None}
        connection = self._connect()
        with _exchanging():
            target = f"{route}?{urlencode(given, errors='replace')}"
            connection.request(
                method, target, content, self._headers | ({KEY_HEADER: key} if key else {})
            )
            reply = Reply(connection)
        if reply.status < 300:
            return reply
        raise _refusal(reply)

    def upgrade(self, route: str, **query: Any) -> socket.socket:
        """A connection that the route has switched to a step's channel."""
        connection = self._connect()
        with closing(connection), _exchanging():
            headers = self._headers | {"connection": "upgrade", "upgrade": PROTOCOL}
            connection.response_class = _Unbuffered
            connection.request("POST", f"{route}?{urlencode(query)}", headers=headers)
            if (reply := Reply(connection)).status != 101:
                raise _refusal(reply)
            upgraded: socket.socket = connection.sock
            connection.sock = None
            return upgraded

    def _connect(self) -> http.client.HTTPConnection:
        try:
            return addresses.connect(self.address)
        except OSError as error:
            fix = "Start one with `evenhand serve`." if self._own_home else "Ask its admin."
            raise NoServerError(
                f"No server answers at {self.address} ({error.strerror or error}). {fix}"
            ) from None

    def refuse_if_elsewhere(self) -> None:
        if self._own_home:
            self._own_home.refuse_if_used_elsewhere()

    def server_is_alive(self) -> bool:
        return not addresses.is_url(self.address) and is_locked(self._home().server_lock)


class _Unbuffered(http.client.HTTPResponse):
    """It must not read past the head of a reply, where the channel's bytes begin."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(self.fp.detach(), 1)


def _refusal(reply: Reply) -> Exception:
    is_ours = reply.headers.get("content-type") == "application/json"
    message = reply.json()["error"] if is_ours else "The server failed. See its log."
    if reply.status >= 500:
        return ServiceError(message)
    return (UnknownError if reply.status == 404 else InputError)(message)


@contextmanager
def _exchanging() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException):
        raise _InterruptedError(
            "The server went away before it answered. `evenhand queue` shows what it has."
        ) from None


def _start_server(home: Home) -> None:
    import subprocess

    notice(f"Starting a personal server in {home.path}. `evenhand stop` ends it.")
    command = [sys.executable, "-m", "evenhand", "serve", "--as-before", "--background"]
    if subprocess.run(
        command, env={**os.environ, "EVENHAND_HOME": str(home.path)}, cwd="/"
    ).returncode:
        raise ServiceError(
            "The server did not start. It uses the files of the last `evenhand serve`; "
            "run that again to give it others."
        )
