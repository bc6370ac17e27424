"""Telling callers who wait that the process is shutting down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shunter.errors import Unavailable


class ShuttingDown(Unavailable):
    def __init__(self) -> None:
        super().__init__("This replica is shutting down. Try again.")


class Shutdown:
    """Ends long waits when a shutdown begins, since the process cannot exit while their requests are open."""

    def __init__(self) -> None:
        self.begun = False
        self._waits: set[asyncio.Timeout] = set()

    def begin(self) -> None:
        self.begun = True
        while self._waits:
            self._waits.pop().reschedule(0)

    @asynccontextmanager
    async def interrupts(self) -> AsyncIterator[None]:
        """The block raises `ShuttingDown` as soon as a shutdown has begun."""
        if self.begun:
            raise ShuttingDown
        try:
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            if wait.expired():
                raise ShuttingDown from None
            raise
