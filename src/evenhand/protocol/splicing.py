"""Passing bytes both ways between two connections."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
PIECE = 1 << 16


async def splice(one: Streams, other: Streams) -> None:
    """Copy bytes both ways until either connection ends, and then close both."""
    try:
        await until_first(_pump(one[0], other[1]), _pump(other[0], one[1]))
    finally:
        one[1].close()
        other[1].close()


async def until_first(*work: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines until one ends, and cancel the rest."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        with suppress(OSError):
            task.result()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(PIECE):
        writer.write(data)
        await writer.drain()
