"""What is done to Postgres. Each method is the fault of that name."""

import asyncio
from contextlib import ExitStack

from tests.chaos.books import read_books
from tests.chaos.plan import LEASE
from tests.support.postgres import Backup, reserved

_CLOCK_STEP = 60
_LOST_SECONDS = 0.5  # of traffic
_HOLD_AFTER_FAILOVER = 2.0


class DatabaseFaults:
    def __init__(self, cluster, record):
        self._cluster = cluster
        self._record = record
        self.wants_traffic = asyncio.Event()
        self.wants_traffic.set()

    async def crash(self, seconds):
        await asyncio.to_thread(self._cluster.cut_power)
        with reserved(self._cluster.port):
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self._cluster.start)

    async def clock(self, seconds):
        """Back first, and then forward. The other way round, jobs that are due soon would wait for a minute."""
        for step in (-_CLOCK_STEP, _CLOCK_STEP):
            self._record.note("clock", detail=step)
            self._cluster.step_clock(step)
            await asyncio.sleep(LEASE / 2 + seconds)

    async def failover(self, seconds):
        """The server comes back as a copy that was taken a moment earlier. The record says what the copy holds."""
        self._record.note("copying")
        with ExitStack() as stack:
            backup = await asyncio.to_thread(stack.enter_context, Backup(self._cluster))
            self.wants_traffic.clear()  # or a slow machine would send all the remaining jobs only to lose them
            await asyncio.to_thread(backup.start)
            books = await read_books(backup.url())
            await asyncio.to_thread(backup.stop, "fast")
            self._record.hold_flag.touch()
            self.wants_traffic.set()
            await asyncio.sleep(_LOST_SECONDS)
            await asyncio.to_thread(self._cluster.stop)
            with reserved(self._cluster.port):
                await asyncio.gather(asyncio.to_thread(self._cluster.replace_with, backup), asyncio.sleep(seconds / 3))
                self._record.note("promoting", detail=" ".join(job.id for job in books.jobs if job.state is None))
                await asyncio.to_thread(self._cluster.start)
        await asyncio.sleep(_HOLD_AFTER_FAILOVER)
        self._record.hold_flag.unlink()
