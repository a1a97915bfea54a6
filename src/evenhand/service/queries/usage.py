"""What finished jobs asked for against what they used, and the size to ask for next time."""

import json
import math
import sqlite3

from evenhand.model.resource_names import CPU, MEMORY
from evenhand.protocol.cluster import Size, Usage, UsageRow
from evenhand.service.store.database import storable

_MOST_ROWS = 200
_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 1.5
_GIB = 1 << 30
_LATEST_RUNS = """key IN (
    SELECT key FROM (SELECT key, account FROM holdings ORDER BY ended DESC LIMIT 3000)
    WHERE :account IS NULL OR account = :account LIMIT 500
)"""


def read_usage(
    db: sqlite3.Connection,
    since: float,
    account: str | None,
    user: str | None,
    *,
    only_latest: bool = False,
) -> Usage:
    """Finished jobs, grouped by user, name and request. The most CPU time held comes first."""
    among = _LATEST_RUNS if only_latest else "1"
    groups = db.execute(
        f"""SELECT user, name, count(*), count(cause = 'oom' OR NULL),
            count(cause = 'timeout' OR NULL), resources, time_limit,
            max(cpu_seconds / max(ended - started, 1)), max(peak_memory), max(ended - started)
        FROM requests
        WHERE ended >= :since AND (outcome = 'done' OR cause IN ('oom', 'timeout'))
            AND placer IS NULL AND {among}
            AND (:account IS NULL OR account = :account) AND (:user IS NULL OR user = :user)
        GROUP BY user, name, resources, time_limit
        ORDER BY sum(ended - started) * json_extract(resources, '$.cpu') DESC LIMIT :most""",
        {
            "since": since,
            "account": account,
            "user": user and storable(user),
            "most": _MOST_ROWS,
        },
    ).fetchall()
    rows = []
    for who, name, jobs, oom, timeouts, resources, time_limit, *most in groups:
        amounts, used = json.loads(resources), Size(*most)
        asked = Size(amounts.get(CPU), amounts.get(MEMORY), time_limit)
        size = suggest_size(asked, used, out_of_memory=oom > 0, out_of_time=timeouts > 0)
        rows.append(UsageRow(who, name, jobs, oom, timeouts, asked, used, size))
    return Usage(since, rows)


def suggest_size(asked: Size, used: Size, *, out_of_memory: bool, out_of_time: bool) -> Size:
    """The size to ask for next time: the use plus a margin, or twice a limit that was hit."""
    cpu = asked.cpu
    if cpu and used.cpu is not None:
        cpu = min(cpu, max(1, math.ceil(used.cpu - 0.05)))
    memory = used.memory and used.memory * _MEMORY_MARGIN
    if out_of_memory:
        memory = 2 * max(asked.memory or 0, used.memory or 0)
    time = (used.time or 0) * _TIME_MARGIN
    if out_of_time:
        time = 2 * (asked.time or 0)
    return Size(
        cpu,
        _round_up(memory, _GIB if memory > _GIB else _GIB / 16) if memory else asked.memory,
        _round_up(time, 3600 if time > 3600 else 300),
    )


def _round_up(value: float, step: float) -> float:
    return max(1, math.ceil(value / step)) * step
