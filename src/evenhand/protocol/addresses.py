"""Where a server listens: a Unix socket or a URL."""

import http.client
import socket
from pathlib import Path
from urllib.parse import urlsplit

from evenhand.model.errors import InputError
from evenhand.model.network import is_loopback
from evenhand.model.process_files import socket_address
from evenhand.protocol.messages import LONGEST_POLL

_TIMEOUT = LONGEST_POLL + 90


def is_url(server: str) -> bool:
    return "://" in server


def connect(server: str) -> http.client.HTTPConnection:
    connection = _to_url(server) if is_url(server) else _UnixConnection(Path(server))
    connection.connect()
    return connection


def _to_url(server: str) -> http.client.HTTPConnection:
    try:
        url = urlsplit(server)
        if url.hostname and url.scheme == "https":
            return http.client.HTTPSConnection(url.hostname, url.port, timeout=_TIMEOUT)
        if url.hostname and url.scheme == "http" and is_loopback(url.hostname):
            return http.client.HTTPConnection(url.hostname, url.port, timeout=_TIMEOUT)
    except (ValueError, http.client.InvalidURL):
        pass
    raise InputError(
        f"{server!r} cannot be a server's address. Write https://HOST:PORT; "
        "http would show the token to the network, so it is only for this machine."
    )


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("evenhand")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(socket_address(self._path))
        except OSError:
            self.close()
            raise
        self.sock.settimeout(_TIMEOUT)
