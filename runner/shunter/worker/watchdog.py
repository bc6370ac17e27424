"""Stops attempts at their timeouts, and notices a worker that trains have jammed. The lease's thread drives it."""

import asyncio
import logging
import time

from shunter.core.metrics import Metrics
from shunter.execution.run import Stop
from shunter.worker.attempt import Attempt

log = logging.getLogger("shunter.worker")

_BLOCKED_AFTER = 1.0
_LOGGED_AFTER = 2.0
_UNEXPLAINED_BLOCK_LIMIT = 300.0
_TIME_TO_STOP = 2.0  # after its timeout, before an attempt counts as stuck


class Watchdog:
    def __init__(self, running: set[Attempt], metrics: Metrics, slots: int = 0) -> None:
        self._slots = slots
        self._all_slots_stuck = False
        self._running = running
        self._lag = metrics.loop_lag[()]
        self._loop = asyncio.get_running_loop()
        self._pinged_at: float | None = None  # while the event loop has not answered
        self._logged = False

    @property
    def healthy(self) -> bool:
        """May be read from any thread."""
        if self._all_slots_stuck:
            return False
        if (blocked_for := self._blocked_for()) < _BLOCKED_AFTER:
            return True
        if suspects := self._suspects():
            return not all(_is_overdue(attempt, time.monotonic()) for attempt in suspects)
        return blocked_for < _UNEXPLAINED_BLOCK_LIMIT

    def tick(self) -> None:
        """One scan is cheaper than a timer for every job, and `ctx.cancelled` turns true even on a blocked loop."""
        if not self._loop.is_running():
            return
        now = time.monotonic()
        overdue = [attempt for attempt in self._running.copy() if _is_overdue(attempt, now)]
        for attempt in overdue:
            attempt.stop(Stop.TIMEOUT)
        self._check_slots([a for a in overdue if not a.direct and _is_overdue(a, now - _TIME_TO_STOP)])
        if self._pinged_at is None:
            self._pinged_at, self._logged = now, False
            self._loop.call_soon_threadsafe(self._answer)
        elif (blocked_for := self._blocked_for()) >= _LOGGED_AFTER and not self._logged:
            self._logged = True
            trains = ", ".join(sorted({attempt.train.name for attempt in self._suspects()})) or "none"
            log.warning("The event loop has been blocked for %.0f s. Trains on it: %s.", blocked_for, trains)

    def _check_slots(self, stuck: list[Attempt]) -> None:
        """Nothing can stop a thread, so only a restart frees the slots of those that never return."""
        all_stuck = 0 < self._slots <= len(stuck)
        if all_stuck and not self._all_slots_stuck:
            trains = ", ".join(sorted({attempt.train.name for attempt in stuck}))
            log.error("Every slot is held by a job that has not stopped at its timeout. Trains: %s.", trains)
        self._all_slots_stuck = all_stuck

    def _answer(self) -> None:
        self._lag.observe(self._blocked_for())
        self._pinged_at = None

    def _blocked_for(self) -> float:
        pinged_at = self._pinged_at
        return 0 if pinged_at is None else time.monotonic() - pinged_at

    def _suspects(self) -> list[Attempt]:
        on_the_loop = [a for a in self._running.copy() if a.train.is_async and a.started_at is not None]
        blocking = asyncio.current_task(self._loop)
        return [attempt for attempt in on_the_loop if attempt.task is blocking] or on_the_loop


def _is_overdue(attempt: Attempt, now: float) -> bool:
    return attempt.started_at is not None and attempt.running_time(now) > attempt.train.policy.timeout
