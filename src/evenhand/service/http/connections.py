"""Connections: whose each is, how many one account may have, and closing those that stall."""

import asyncio
import resource
import socket
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from evenhand.model.config import LimitsConfig
from evenhand.model.errors import ServiceError
from evenhand.model.process_files import peer_uid
from evenhand.protocol.splicing import Streams
from evenhand.protocol.terms import CHANNEL_PROTOCOL

_CHECKS_PER_TIMEOUT = 3
# A reader such as `less` may take its time over a long answer.
_SLOW_READER_FACTOR = 20


class Connections:
    def __init__(self, limits: Callable[[], LimitsConfig]) -> None:
        self.limits = limits
        self.of_peer: defaultdict[object, dict[_Protocol, None]] = defaultdict(dict)
        """Open connections, oldest first, by user id, remote account or TCP address."""

    def protocol(self, **arguments: Any) -> H11Protocol:
        return _Protocol(self, **arguments)

    def most_per_peer(self) -> int:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return min(self.limits().connections_per_account, descriptors // 4)


class _Protocol(H11Protocol):
    def __init__(
        self, connections: Connections, account: str | None = None, **arguments: Any
    ) -> None:
        """`account` is who calls from another machine, as that machine's kernel says."""
        super().__init__(**arguments)
        self._account, self._is_taken_over = account, False
        self._connections = connections
        self._stalled: tuple[object, int] = None, 0
        """The request that made no progress, and in how many checks."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        self._peer: object = self.client and self.client[0]
        self.app_state = {"take_over": self._take_over}
        if self._account is not None:
            self._peer = self.app_state["account"] = self._account
        elif peer.family == socket.AF_UNIX:
            self._peer = self.app_state["uid"] = peer_uid(peer)
        own = self._connections.of_peer[self._peer]
        own[self] = None
        self._check_later()
        if len(own) > self._connections.most_per_peer():
            # Prefer an idle or stalled one. A client that loses its answer has to ask again.
            others = [each for each in own if each is not self]
            victim = next((each for each in others if each._awaits_request()), others[0])
            del own[victim]
            victim.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        own = self._connections.of_peer[self._peer]
        own.pop(self, None)
        if not own:
            del self._connections.of_peer[self._peer]
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.transport.abort() if self._is_taken_over else super().shutdown()

    def _should_upgrade(self) -> bool:
        """Never: a route switches protocols itself, with `_take_over`."""
        return False

    def _take_over(self) -> Streams:
        """Switch protocols. From here on the bytes are the route's own."""
        if self.transport.is_closing():
            raise ServiceError("The client has gone.")
        self._is_taken_over = self.cycle.disconnected = self.cycle.response_started = True
        reader = asyncio.StreamReader()
        protocol = _TakenOver(reader, self.connection_lost)
        self.flow.resume_reading()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        head = "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\n"
        head += f"upgrade: {CHANNEL_PROTOCOL}"
        self.transport.write(f"{head}\r\n\r\n".encode())
        return reader, asyncio.StreamWriter(self.transport, protocol, reader, self.loop)

    def _awaits_request(self) -> bool:
        return self.conn.their_state in (h11.IDLE, h11.SEND_BODY)

    def _check_later(self) -> None:
        seconds = self._connections.limits().request_time / _CHECKS_PER_TIMEOUT
        self._timer = self.loop.call_later(seconds, self._check)

    def _check(self) -> None:
        (request, checks), is_unread = self._stalled, self.transport.get_write_buffer_size() > 0
        checks = checks + 1 if request is self.cycle else 1
        self._stalled = self.cycle, checks if is_unread or self._awaits_request() else 0
        if self._stalled[1] > _CHECKS_PER_TIMEOUT * (_SLOW_READER_FACTOR if is_unread else 1):
            self.transport.abort()
        else:
            self._check_later()


class _TakenOver(asyncio.StreamReaderProtocol):
    def __init__(
        self, reader: asyncio.StreamReader, lost: Callable[[Exception | None], None]
    ) -> None:
        super().__init__(reader)
        self._lost = lost

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost(exc)
