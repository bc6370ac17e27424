"""Gives each event loop its own copy of what cannot be shared between loops, such as connections."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class _Held(NamedTuple, Generic[T]):
    value: T
    pid: int
    closer: AsyncGenerator[None, None]


class PerLoop(Generic[T]):
    def __init__(self, make: Callable[[bool], T], close: Callable[[T], Awaitable[None]]) -> None:
        """`make` is told whether it is called for the first time."""
        self._make, self._close = make, close
        # A forked child keeps its parent's entries, since closing them would disturb the parent's loop.
        self._held: dict[asyncio.AbstractEventLoop, _Held[T]] = {}
        self._closing: set[asyncio.Future[None]] = set()
        self._is_first, self._closed = True, False

    def current(self) -> T | None:
        held = self._held.get(asyncio.get_running_loop())
        return held.value if held else None

    async def open(self) -> T:
        if self._closed:
            raise RuntimeError("The client is closed.")
        for other in list(self._held):
            if other.is_closed():
                self._held.pop(other, None)
        value, self._is_first = self._make(self._is_first), False
        held = self._held[asyncio.get_running_loop()] = _Held(value, os.getpid(), self._close_at_end(value))
        await anext(held.closer)
        return value

    async def close(self) -> None:
        """Waits for this loop's value to close. Other loops close theirs when they next run."""
        self._closed, here = True, asyncio.get_running_loop()
        for loop, held in list(self._held.items()):
            if loop is not here and held.pid == os.getpid():
                with suppress(RuntimeError):  # that loop is closed
                    loop.call_soon_threadsafe(self._start_closing, held)
        if own := self._held.get(here):
            await self._close(own.value)

    def _start_closing(self, held: _Held[T]) -> None:
        self._closing.add(task := asyncio.ensure_future(self._close(held.value)))
        task.add_done_callback(self._closing.discard)

    async def _close_at_end(self, value: T) -> AsyncGenerator[None, None]:
        """`asyncio.run` closes unfinished generators before it closes its loop. asyncio has no other such hook."""
        try:
            yield
        finally:
            await self._close(value)
