"""The loop that every background service runs in."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from shunter.core.background.outages import OUTAGE_RETRY
from shunter.core.background.wakeup import Wakeup
from shunter.errors import Unavailable

log = logging.getLogger("shunter")

_CRASHES_UNTIL_UNHEALTHY = 5


class PeriodicTask:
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
        """A step that raises is logged and tried again, after a pause that doubles each time."""
        task = asyncio.current_task()
        assert task
        while not task.cancelling():  # a step may swallow its cancellation, which must still end the loop
            try:
                pause = await self._step()
            except (Exception, asyncio.CancelledError) as error:
                if not task.cancelling():
                    await asyncio.sleep(self._pause_after(error))
            else:
                self._crashes = 0
                if not task.cancelling():
                    await self._wakeup.wait(self._interval if pause is None else min(pause, self._interval))
        raise asyncio.CancelledError

    def _pause_after(self, error: BaseException) -> float:
        if isinstance(error, Unavailable):
            return OUTAGE_RETRY  # it is no crash, and the thread that renews the lease logs the outage once
        self._crashes += 1
        log.error("The background service %s failed, and will start again.", self.name, exc_info=error)
        return min(0.1 * 2.0 ** min(self._crashes, 10), 30)
