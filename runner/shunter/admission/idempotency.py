"""Repeats of an idempotency key. The database's unique index decides; the rest keeps a hook from running twice."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from shunter.background import Errands, Shutdown, despite_outages
from shunter.codec import same_input
from shunter.errors import IdempotencyConflict, Unavailable
from shunter.jobs import Accepted, State
from shunter.store import Store
from shunter.store.lookup import AnyRow, state_of
from shunter.store.records import NewJob

_FIRST_POLL, _LONGEST_POLL = 0.01, 0.25


def check_repeat(job: NewJob, earlier: AnyRow | NewJob) -> None:
    if earlier.origin != job.origin or not same_input(earlier.input, job.input):
        difference = "input" if earlier.origin == job.origin else "route"
        raise IdempotencyConflict(
            f"The idempotency key belongs to job {earlier.id}, which had another {difference}.", job_id=earlier.id
        )


class Repeats:
    def __init__(self, store: Store, errands: Errands, shutdown: Shutdown) -> None:
        self._store = store
        self._errands = errands
        self._shutdown = shutdown
        self._reserved_here: dict[bytes, asyncio.Event] = {}

    async def earlier(self, job: NewJob) -> Accepted | None:
        """The job that has this one's key. One that is only staged is waited for, and may come to nothing."""
        pause = _FIRST_POLL
        while job.idempotency_key and (found := await self._store.lookup.by_key(job.idempotency_key)):
            if (state := state_of(found)) != State.STAGED:
                check_repeat(job, found)
                return Accepted(found.id, state)
            pause = await self._pause(pause)
        return None

    @asynccontextmanager
    async def reserved(self, key: bytes) -> AsyncIterator[None]:
        """Be the only caller, on any replica, that is deciding this key. It holds no connection meanwhile."""
        while other := self._reserved_here.get(key):
            async with self._shutdown.interrupts():
                await other.wait()
        self._reserved_here[key] = asyncio.Event()
        reserving = None
        try:
            pause = _FIRST_POLL
            while not await asyncio.shield(reserving := self._store.cluster.reserve(key)):
                pause = await self._pause(pause)
            yield
        finally:
            self._errands.start(self._release(key, reserving))

    async def _release(self, key: bytes, reserving: asyncio.Future[bool] | None) -> None:
        try:
            if reserving:
                await asyncio.gather(reserving, return_exceptions=True)
            with suppress(Unavailable):
                await self._store.cluster.release(key)
                return
        finally:
            self._reserved_here.pop(key).set()  # a repeat learns of an outage for itself, and does not sit it out
        await despite_outages(lambda: self._release_unless_taken_again(key))

    async def _release_unless_taken_again(self, key: bytes) -> None:
        if key not in self._reserved_here:
            await self._store.cluster.release(key)

    async def _pause(self, seconds: float) -> float:
        async with self._shutdown.interrupts():
            await asyncio.sleep(seconds)
        return min(2 * seconds, _LONGEST_POLL)
