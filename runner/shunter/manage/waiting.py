"""Callers that wait for jobs to end. However many there are, they share one query."""

import asyncio
import time
from collections import defaultdict

from shunter.core.background import Shutdown
from shunter.errors import Unavailable
from shunter.store.notifier import ENDED
from shunter.store.store import Store

_REST_PER_SECOND_OF_WORK = 4


class Waiters:
    def __init__(self, store: Store, shutdown: Shutdown) -> None:
        self._lookup = store.lookup
        self._shutdown = shutdown
        self._waiting: defaultdict[int, set[asyncio.Future[None]]] = defaultdict(set)
        self.wakeup = store.notifier.subscribe(ENDED, only_while=self._waiting)

    async def until_ended(self, seq: int, timeout: float) -> None:
        """Returns when the job has ended or the time is up."""
        ended = asyncio.get_running_loop().create_future()
        self._waiting[seq].add(ended)
        self.wakeup.set()  # it may have ended since the caller looked
        try:
            async with self._shutdown.interrupts():
                await asyncio.wait([ended], timeout=timeout)
        finally:
            self._waiting[seq].discard(ended)
            if not self._waiting[seq]:
                del self._waiting[seq]

    async def check(self) -> None:
        if not self._waiting:
            return
        started = time.monotonic()
        try:
            ended = await self._lookup.ended_among(list(self._waiting))
        except Unavailable:
            ended = list(self._waiting)  # each looks for itself, and so learns of the outage
        for seq in ended:
            for waiter in self._waiting.get(seq, ()):
                if not waiter.done():
                    waiter.set_result(None)
        await asyncio.sleep(min(_REST_PER_SECOND_OF_WORK * (time.monotonic() - started), 0.1))
