"""Messages to and from the runner: one JSON object on each line."""

import json
from typing import Any


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Decoder:
    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [json.loads(line) for line in lines]
