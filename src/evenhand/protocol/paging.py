"""Following a listing through its pages, as plain JSON."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from evenhand.protocol.connection import Connection
from evenhand.protocol.terms import LONGEST_PAGE


def job_pages(
    connection: Connection, wanted: Mapping[str, Any], limit: int | None
) -> Iterator[dict[str, Any]]:
    left, cursor = math.inf if limit is None else limit, 0
    while cursor is not None and left > 0:
        query = {**wanted, "cursor": cursor, "limit": min(left, LONGEST_PAGE)}
        page = connection.call("GET", "/v1/jobs", **query).json()
        left, cursor = left - len(page["jobs"]), page["next"]
        yield from page["jobs"]


def search_pages(connection: Connection, wanted: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """All matches. It waits out a restart, since a tool may take a failure for a job's end."""
    cursor = 0
    while cursor is not None:
        page = connection.repeat("/v1/search", {**wanted, "cursor": cursor})
        cursor = page["next"]
        yield from page["matches"]
