"""Timeouts, and noticing an event loop that a train has blocked."""

import asyncio
import logging
import time

from shunter.metrics import Metrics
from shunter.worker.attempt import Attempt, Stop

log = logging.getLogger("shunter.worker")

TICK = 0.2
_BLOCKED_AFTER = 2.0
_UNEXPLAINED_BLOCK_LIMIT = 300.0


class Watchdog:
    def __init__(self, running: set[Attempt], metrics: Metrics) -> None:
        self._running = running
        self._lag = metrics.loop_lag[()]
        self._loop = asyncio.get_running_loop()
        self._ticked_at = self._reported_at = time.monotonic()

    async def tick(self) -> None:
        """One scan is cheaper than a timer for every job."""
        now = time.monotonic()
        self._lag.observe(max(now - self._ticked_at - TICK, 0))
        self._ticked_at = now
        for attempt in self._running:
            if _is_overdue(attempt, now):
                attempt.stop(Stop.TIMEOUT)

    # The rest is called from other threads.

    @property
    def healthy(self) -> bool:
        now = time.monotonic()
        if now - self._ticked_at < _BLOCKED_AFTER / 2:
            return True
        if suspects := self._suspects():
            return not all(_is_overdue(attempt, now) for attempt in suspects)
        return now - self._ticked_at < _UNEXPLAINED_BLOCK_LIMIT

    def check_on_the_loop(self) -> None:
        now, ticked_at = time.monotonic(), self._ticked_at
        if now - ticked_at < _BLOCKED_AFTER / 2 or not self._loop.is_running():
            return
        for attempt in self._running.copy():
            if _is_overdue(attempt, now):
                attempt.stop(Stop.TIMEOUT)  # a thread, or a train that polls ctx.cancelled, still sees this
        if now - ticked_at >= _BLOCKED_AFTER and self._reported_at < ticked_at:
            self._reported_at = now
            trains = ", ".join(sorted({attempt.train.name for attempt in self._suspects()})) or "none"
            log.warning("The event loop has been blocked for %.0f s. Trains on it: %s.", now - ticked_at, trains)

    def _suspects(self) -> list[Attempt]:
        on_the_loop = [a for a in self._running.copy() if a.train.is_async and a.started_at is not None]
        blocking = asyncio.current_task(self._loop)
        return [attempt for attempt in on_the_loop if attempt.task is blocking] or on_the_loop


def _is_overdue(attempt: Attempt, now: float) -> bool:
    return attempt.started_at is not None and now - attempt.started_at > attempt.train.policy.timeout
