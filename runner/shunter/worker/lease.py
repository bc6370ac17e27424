"""One lease covers all of a process's jobs. A thread renews it, so a train may block the event loop."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future

from shunter.background import OUTAGE_RETRY
from shunter.metrics import Metrics
from shunter.settings import Settings
from shunter.store import database_for
from shunter.store.cluster import Member, join
from shunter.store.database import Database
from shunter.store.leases import leases_of
from shunter.worker.attempt import Attempt, Stop

log = logging.getLogger("shunter.worker")

EXIT_UNSTOPPABLE = 70
# As shares of the lease: jobs are cancelled with time to spare, and the process exits just before others may reclaim.
_RENEW_EVERY, _CANCEL_AT, _EXIT_AT = 1 / 8, 0.75, 0.95
_LONGEST_RENEWAL_GAP = 2.0  # so that readiness is fresh


class Lease:
    def __init__(
        self, member: Member, settings: Settings, metrics: Metrics, running: set[Attempt], on_tick: Callable[[], None]
    ) -> None:
        self.member = member
        self.losses = 0
        self.database_reachable = True
        self._on_tick = on_tick
        self._settings = settings
        self._metrics = metrics
        self._running = running
        self._length = settings.lease
        self._renewed_at = 0.0
        self._lapsed = False
        self._steady_from = 0.0
        self._must_stop: Collection[Attempt] = ()
        self._exit_at = 0.0
        self._ending: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._keep()), name="shunter-lease", daemon=True)

    @property
    def healthy(self) -> bool:
        return self._thread.is_alive() or self._ending.done()

    @property
    def valid(self) -> bool:
        return not self._lapsed and time.monotonic() < self._renewed_at + _CANCEL_AT * self._length

    @property
    def left(self) -> float:
        """Seconds until jobs are cancelled, unless it is renewed first."""
        return 0 if self._lapsed else max(self._renewed_at + _CANCEL_AT * self._length - time.monotonic(), 0)

    @property
    def may_reclaim(self) -> bool:
        """After an outage, everyone gets one lease to reconnect."""
        return self.valid and self.database_reachable and time.monotonic() >= self._steady_from

    async def start(self, database: Database) -> None:
        await join(database, self.member)
        self._renewed_at = time.monotonic()
        # It cannot know whether an outage has just ended, so it lets the others give up a hung call and reconnect.
        self._steady_from = self._renewed_at + min(self._length, self._settings.database_timeout + 1)
        self._thread.start()

    async def end(self) -> None:
        """Stop renewing. Jobs that would not stop keep the lease until they do, or the process exits."""
        self._ending.set_result(None)
        if not self._running:
            await asyncio.to_thread(self._thread.join, self._settings.database_timeout)

    async def _keep(self) -> None:
        database, ending = database_for(self._settings), asyncio.wrap_future(self._ending)
        renewing = asyncio.create_task(self._renew_for_ever(database))
        try:
            while not ending.done() or self._running:
                self._guard()
                self._on_tick()
                await asyncio.wait([renewing if ending.done() else ending], timeout=min(self._length / 40, 0.2))
        finally:
            renewing.cancel()
            await asyncio.gather(renewing, return_exceptions=True)
            await database.close()

    async def _renew_for_ever(self, database: Database) -> None:
        taken_away = False
        while True:
            await asyncio.sleep(
                min(self._length * _RENEW_EVERY, _LONGEST_RENEWAL_GAP if self.database_reachable else OUTAGE_RETRY)
            )
            asked_at = time.monotonic()
            try:
                if taken_away := taken_away or not await leases_of(database).renew(self.member.id):
                    self._lapse()
                    await join(database, self.member)
                    taken_away = False
                elif self._lapsed and self._exit_at > asked_at:
                    self._must_stop = ()  # nobody reclaimed, so their subjects are still ours
            except Exception as error:
                if self.database_reachable:
                    log.error("The database is unavailable: %r", error.__cause__ or error)
                self.database_reachable = False
                continue
            if not self.database_reachable:
                log.info("The database is available again.")
            if self._lapsed or not self.database_reachable or asked_at > self._renewed_at + self._length:
                self._steady_from = time.monotonic() + self._length
            self._renewed_at, self._lapsed, self.database_reachable = asked_at, False, True

    def _guard(self) -> None:
        if not self.valid:
            self._lapse()
        if self._must_stop and time.monotonic() >= self._exit_at:
            if unstopped := [attempt for attempt in self._must_stop if attempt.task]:
                job = unstopped.pop().job
                log.critical(
                    "Exiting: job %s of %s holds a subject and did not stop with the lease.", job.id, job.train
                )
                os._exit(EXIT_UNSTOPPABLE)
            self._must_stop = ()

    def _lapse(self) -> None:
        if self._lapsed:
            return
        self._lapsed = True
        self.losses += 1
        self._metrics.leases_lost[()] += 1
        attempts = self._running.copy()
        for attempt in attempts:
            attempt.stop(Stop.LEASE)
        self._must_stop = [*self._must_stop, *(attempt for attempt in attempts if attempt.job.keyed)]
        # A process that was frozen is already late, and gives its jobs a moment to stop.
        moment = min((_EXIT_AT - _CANCEL_AT) * self._length / 2, 1.0)
        self._exit_at = max(self._renewed_at + _EXIT_AT * self._length, time.monotonic() + moment)
        log.error("This process could not keep its lease, and is stopping its %d running jobs.", len(attempts))
