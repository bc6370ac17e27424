"""Waiting for a database that is unavailable."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shunter.errors import Unavailable

T = TypeVar("T")

OUTAGE_RETRY = 0.25  # seconds between tries


async def despite_outages(action: Callable[[], Awaitable[T]]) -> T:
    """Repeat the action until the database is there to answer it."""
    while True:
        try:
            return await action()
        except Unavailable:
            await asyncio.sleep(OUTAGE_RETRY)
