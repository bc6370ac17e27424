"""A process reserves an idempotency key while it runs the hook, so that a repeat does not run the hook beside it."""

import asyncio

from sqlalchemy import delete

from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.tables import reservations


class Reservations:
    def __init__(self, database: Database, worker: str) -> None:
        self._database = database
        self._worker = worker
        self._reservations = Batcher(self._reserve)
        self._releases = Batcher(self._release)

    def reserve(self, idempotency_key: bytes) -> asyncio.Future[bool]:
        return self._reservations.submit(idempotency_key)

    def release(self, idempotency_key: bytes) -> asyncio.Future[None]:
        return self._releases.submit(idempotency_key)

    async def _reserve(self, keys: list[bytes]) -> list[bool]:
        rows = [{"idempotency_key": key, "worker": self._worker} for key in sorted(keys)]
        reserving = self._database.upsert(reservations).on_conflict_do_update(
            index_elements=["idempotency_key"],
            set_={"worker": self._worker},
            where=reservations.c.worker == self._worker,
        )
        reserved = {
            key for (key,) in await self._database.write(reserving.returning(reservations.c.idempotency_key), rows)
        }
        return [key in reserved for key in keys]

    async def _release(self, keys: list[bytes]) -> list[None]:
        mine = self._database.among(reservations.c.idempotency_key, keys) & (reservations.c.worker == self._worker)
        await self._database.write(delete(reservations).where(mine))
        return [None] * len(keys)
