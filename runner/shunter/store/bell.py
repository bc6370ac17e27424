"""Wake-ups: at once within this process, and coalesced to the others."""

import asyncio
from collections import defaultdict

from shunter.background import Wakeup
from shunter.store.database import EVERY_SIGNAL, Database

WORK = "work"  # a job may have become ready
ENDED = "ended"
CANCEL = "cancel"

# A notifying commit takes a lock that the whole Postgres server shares, so broadcasts are spaced out.
_BROADCAST_SPACING = 0.02


class Bell:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: defaultdict[str, list[Wakeup]] = defaultdict(list)
        self._unsent: set[str] = set()
        self.has_unsent = Wakeup()

    def subscribe(self, signal: str) -> Wakeup:
        self._listeners[signal].append(wakeup := Wakeup())
        return wakeup

    def ring(self, signal: str) -> None:
        self._hear(signal)
        self.ring_elsewhere(signal)

    def ring_elsewhere(self, signal: str) -> None:
        self._unsent.add(signal)
        self.has_unsent.set()

    async def broadcast(self) -> None:
        if self._unsent:
            signals, self._unsent = self._unsent, set()
            await self._database.broadcast(signals)
            await asyncio.sleep(_BROADCAST_SPACING)

    async def listen(self) -> None:
        await self._database.listen(self._hear)

    def _hear(self, signal: str) -> None:
        for name in self._listeners if signal == EVERY_SIGNAL else (signal,):
            for wakeup in self._listeners.get(name, ()):
                wakeup.set()
