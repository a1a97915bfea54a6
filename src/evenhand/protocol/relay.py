"""The dashboard on a loopback port, since a browser cannot open a Unix socket.

Anyone on the machine can reach the port, so the address holds a secret.
"""

import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from evenhand.model.errors import EvenhandError, InputError
from evenhand.protocol.connection import Connection

_PAGES = ("", "plotly.js")
_PASSED_ON = ("content-type", "cache-control", "referrer-policy", "x-frame-options")


class Relay(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        self.upstream = Connection()
        self.upstream.call("GET", "/v1/machines").read()
        self.secret = secrets.token_urlsafe(24)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}. Choose another.") from None
        self.url = f"http://127.0.0.1:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: Relay

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        secret, slash, page = url.path[1:].partition("/")
        is_known = secrets.compare_digest(secret.encode(), self.server.secret.encode())
        if not (is_known and slash and page in _PAGES):
            self.send_error(404)
            return
        try:
            job = parse_qs(url.query).get("job", [""])[0]
            reply = self.server.upstream.send("GET", f"/{page}", job=job)
            content = reply.read()
        except EvenhandError as error:
            self.send_error(502, explain=str(error))
            return
        self.send_response(200)
        for name in filter(reply.headers.get, _PASSED_ON):
            self.send_header(name, reply.headers[name])
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """Each line would hold the secret."""
