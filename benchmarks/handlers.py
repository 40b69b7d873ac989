"""What a delivered job does. Every contender's worker runs the one that the harness names in the environment."""

import asyncio
import os
import struct
import time
from functools import cache

WAIT = 0.05  # seconds, as for a call over a network
MARK = struct.Struct("qd")


@cache
def _marks() -> int:
    return os.open(os.environ["BENCH_MARKS"], os.O_WRONLY | os.O_APPEND)


@cache
def receipts():
    from benchmarks.contenders.orm.models import Receipt

    return Receipt.objects


def mark(number: int) -> None:
    """Append the number and the time to a file, in about two microseconds. Each handler ends with this."""
    os.write(_marks(), MARK.pack(number, time.monotonic()))


async def mark_async(number: int) -> None:
    mark(number)


def wait(number: int) -> None:
    time.sleep(WAIT)
    mark(number)


async def wait_async(number: int) -> None:
    await asyncio.sleep(WAIT)
    mark(number)


def write(number: int) -> None:
    receipts().create(number=number)
    mark(number)


handle = {fn.__name__: fn for fn in (mark, mark_async, wait, wait_async, write)}[
    os.environ.get("BENCH_HANDLER", "mark")
]
