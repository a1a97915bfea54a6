"""Reaching the server, and starting a personal one where there is none."""

import json
import os
import re
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from evenhand.model import limits
from evenhand.model.errors import InputError, ServiceError, UnknownError
from evenhand.model.home import SHARED_SOCKET, Home, clients_use_shared_server
from evenhand.model.notices import notice
from evenhand.model.process_files import is_locked
from evenhand.protocol import addresses
from evenhand.protocol.exchange import InterruptedExchangeError, Reply
from evenhand.protocol.terms import CHANNEL_PROTOCOL, KEY_HEADER, check_key

_START_SECONDS = 120.0
_RESTART_SECONDS = 60.0
_GAP_SECONDS = 10.0
_POLL_SECONDS = 0.05


class NoServerError(ServiceError):
    """The request was not delivered."""


class Connection:
    """The client's way to a server.

    Each request connects anew, so a refused connection is the only sign of a missing server.
    """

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
        """POST until answered. The key, or the request's nature, must make a repeat harmless."""
        key, deadline, cause = key or f"{time.time_ns():x}-{os.urandom(8).hex()}", None, None
        check_key(key)
        while True:
            try:
                return self.call("POST", route, body, key=key).json()
            except (NoServerError, InterruptedExchangeError) as error:
                if deadline is None:
                    is_unsent = isinstance(error, NoServerError)
                    if is_unsent and not self._has_served():
                        raise
                    cause = error
                    deadline = time.monotonic() + (_GAP_SECONDS if is_unsent else _RESTART_SECONDS)
                elif isinstance(error, InterruptedExchangeError):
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
        """Send a request that is safe to repeat. It waits out a restart, and starts no server."""
        deadline = None
        while True:
            try:
                reply = self.send(method, route, body, **query)
                return reply, reply.read()
            except (NoServerError, InterruptedExchangeError):
                deadline = deadline or time.monotonic() + _RESTART_SECONDS
                if time.monotonic() > deadline and not self.server_is_alive():
                    raise
                time.sleep(_POLL_SECONDS)

    def send(
        self, method: str, route: str, body: Any = None, *, key: str | None = None, **query: Any
    ) -> Reply:
        """Send a request once, to a server that runs already. A refusal is raised."""
        # json.dumps escapes bytes that are not UTF-8, which an environment may hold.
        content = b"" if body is None else json.dumps(body, default=vars).encode()
        limits.REQUEST_BYTES.check(len(content), "The command and its environment")
        given = {name: value for name, value in query.items() if value is not None}
        request = f"{method} {route}?{urlencode(given, errors='replace')}"
        reply = self.exchange(request, {KEY_HEADER: key} if key else {}, content)
        if reply.status < 300:
            return reply
        raise _refusal(reply)

    def exchange(self, request: str, headers: dict[str, str], content: bytes = b"") -> Reply:
        """Send a request and return the reply, whatever its status."""
        with self._connect() as connection:
            return Reply(connection, request, self._headers | headers, content)

    def upgrade(self, route: str, **query: Any) -> socket.socket:
        """A connection that the route has switched to a step's channel."""
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(self._connect())
            headers = self._headers | {"connection": "upgrade", "upgrade": CHANNEL_PROTOCOL}
            reply = Reply(connection, f"POST {route}?{urlencode(query)}", headers, b"")
            if reply.status != 101:
                raise _refusal(reply)
            reply.close()
            on_failure.pop_all()
        return connection

    def _connect(self) -> socket.socket:
        try:
            connection = addresses.connect(self.address)
        except OSError as error:
            fix = "Start one with `evenhand serve`." if self._own_home else "Ask its admin."
            raise NoServerError(
                f"No server answers at {self.address} ({error.strerror or error}). {fix}"
            ) from None
        self._headers["host"] = addresses.host_of(self.address)
        return connection

    def refuse_if_elsewhere(self) -> None:
        if self._own_home:
            self._own_home.refuse_if_used_elsewhere()

    def server_is_alive(self) -> bool:
        return not addresses.is_url(self.address) and is_locked(self._home().server_lock)


def _refusal(reply: Reply) -> Exception:
    is_ours = reply.headers.get("content-type") == "application/json"
    message = reply.json()["error"] if is_ours else "The server failed. See its log."
    reply.close()
    if reply.status >= 500:
        return ServiceError(message)
    return (UnknownError if reply.status == 404 else InputError)(message)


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
