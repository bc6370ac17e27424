"""The one loop that every background service runs in, and the ways to wake or interrupt a wait."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from shunter.errors import Unavailable

T = TypeVar("T")

log = logging.getLogger("shunter")

OUTAGE_RETRY = 0.25
_CRASHES_UNTIL_UNHEALTHY = 5


class Wakeup:
    """Like an event for one waiter, but a wait consumes it and can time out."""

    def __init__(self) -> None:
        self.pending = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self.pending = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float) -> None:
        if not self.pending and timeout > 0:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = loop.call_later(timeout, self.set)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self.pending = False


class Service:
    """Calls `step` for ever: after `interval`, after the shorter pause that it returns, or when woken."""

    def __init__(
        self, name: str, step: Callable[[], Awaitable[float | None]], interval: float, wakeup: Wakeup | None = None
    ) -> None:
        self.name = name
        self._step = step
        self._interval = interval
        self._wakeup = wakeup or Wakeup()
        self._crashes = 0

    @property
    def healthy(self) -> bool:
        return self._crashes < _CRASHES_UNTIL_UNHEALTHY

    async def run(self) -> None:
        while True:
            try:
                pause = await self._step_unless_cancelled()
            except Unavailable:
                await asyncio.sleep(OUTAGE_RETRY)  # the lease's heartbeat reports the outage, once
            except (Exception, asyncio.CancelledError):
                if _is_cancelled():
                    raise
                self._crashes += 1
                log.exception("The background service %s failed, and will start again.", self.name)
                await asyncio.sleep(min(0.1 * 2 ** min(self._crashes, 10), 30))
            else:
                self._crashes = 0
                await self._wakeup.wait(self._interval if pause is None else min(pause, self._interval))

    async def _step_unless_cancelled(self) -> float | None:
        try:
            return await self._step()
        finally:
            if _is_cancelled():  # a step that swallowed it would hang the shutdown
                raise asyncio.CancelledError


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())


class Errands:
    """Work that must finish even if whoever started it leaves."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, errand: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(errand)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def finish(self, timeout: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        for task in self._tasks:
            task.cancel()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Unavailable):
            log.error("Background work failed.", exc_info=error)


async def despite_outages(action: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await action()
        except Unavailable:
            await asyncio.sleep(OUTAGE_RETRY)


class ShuttingDown(Unavailable):
    def __init__(self) -> None:
        super().__init__("This replica is shutting down. Try again.")


class Shutdown:
    """Ends the waits that would otherwise keep callers, and so the process, from leaving."""

    def __init__(self) -> None:
        self.begun = False
        self._waits: set[asyncio.Timeout] = set()

    def begin(self) -> None:
        self.begun = True
        while self._waits:
            self._waits.pop().reschedule(0)

    @asynccontextmanager
    async def interrupts(self) -> AsyncIterator[None]:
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
