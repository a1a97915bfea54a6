"""Messages to and from the runner: one JSON object on each line."""

import json
import resource
from pathlib import Path
from typing import Any

_INSTALLED = max(file.stat().st_mtime_ns for file in Path(__file__).parent.parent.rglob("*.py"))


def build(use_cgroups: bool) -> str:
    """A fingerprint of the code, settings and rlimits. A runner with another one is replaced."""
    inherited = [
        resource.getrlimit(each) for each in (resource.RLIMIT_MEMLOCK, resource.RLIMIT_STACK)
    ]
    return f"{_INSTALLED} {use_cgroups} {inherited}"


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Decoder:
    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[dict[str, Any]]:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [json.loads(line) for line in lines]
