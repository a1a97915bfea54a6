"""One HTTP exchange. Importing `http.client` takes twice as long as starting Python."""

import json
import math
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from evenhand.model.errors import ServiceError

_PIECE = 1 << 16


class InterruptedExchangeError(ServiceError):
    """The connection broke before the reply was complete. The request may have been carried out."""


class Reply:
    """Sends a request, and reads the reply's status and headers. Its body can be read once."""

    def __init__(
        self, connection: socket.socket, request: str, headers: Mapping[str, str], content: bytes
    ) -> None:
        """`request` is the method and the target."""
        lines = [f"{name}: {value}" for name, value in headers.items()]
        head = [f"{request} HTTP/1.1", *lines, f"content-length: {len(content)}", "", ""]
        # After an upgrade, the bytes that follow the head are the channel's.
        self._stream = connection.makefile("rb", 0 if "upgrade" in headers else _PIECE)
        self.headers: dict[str, str] = {}
        with self._closing_on_failure():
            connection.sendall("\r\n".join(head).encode() + content)
            self.status = int(self._line()[9:12])
            while line := self._line():
                name, _, value = line.partition(":")
                self.headers[name.lower()] = value.strip()

    def chunks(self) -> Iterator[bytes]:
        with self._stream, self._closing_on_failure():
            if self.headers.get("transfer-encoding") != "chunked":
                yield from self._take(float(self.headers.get("content-length", math.inf)))
                return
            while size := int(self._line().partition(";")[0], 16):
                yield from self._take(size)
                self._line()

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def json(self) -> Any:
        return json.loads(self.read())

    def close(self) -> None:
        self._stream.close()

    def _take(self, size: float) -> Iterator[bytes]:
        while size and (piece := self._stream.read(int(min(size, _PIECE)))):
            size -= len(piece)
            yield piece
        if 0 < size < math.inf:
            raise ConnectionResetError

    def _line(self) -> str:
        if not (line := self._stream.readline(_PIECE)).endswith(b"\n"):
            raise ConnectionResetError
        return line.decode("latin-1").strip()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            self.close()
            raise InterruptedExchangeError(
                "The server went away before it answered. `evenhand queue` shows what it has."
            ) from None
