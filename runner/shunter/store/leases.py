"""Where a process shows that it is alive."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import delete, func, select, update

from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.tables import workers


class Leases(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    async def renew(self, worker: str, *, first: bool = False) -> bool:
        """False if the lease has been taken away. This never waits for a hook."""

    @abstractmethod
    async def end_expired(self) -> Sequence[str]: ...

    async def end(self, worker: str) -> None:  # noqa: B027
        """Remove what `renew` keeps outside the tables."""


def leases_of(database: Database) -> Leases:
    return RowLeases(database) if database.live_folder is None else FileLeases(database, database.live_folder)


class RowLeases(Leases):
    async def renew(self, worker: str, *, first: bool = False) -> bool:
        renewal = update(workers).where(workers.c.id == worker).values(renewed_at=NOW).returning(workers.c.id)
        return first or bool(await self._database.write(renewal))

    async def end_expired(self) -> Sequence[str]:
        # Nobody could renew while the server was down.
        counted_from = func.greatest(workers.c.renewed_at, func.date_part("epoch", func.pg_postmaster_start_time()))
        ending = delete(workers).where(counted_from + workers.c.lease < NOW).returning(workers.c.id)
        return [row.id for row in await self._database.write(ending)]


class FileLeases(Leases):
    """On SQLite a lease is the time of a file beside the database, since a hook may hold the only write lock."""

    def __init__(self, database: Database, folder: Path) -> None:
        super().__init__(database)
        self._folder = folder

    async def renew(self, worker: str, *, first: bool = False) -> bool:
        if first:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file(worker).touch()
        try:
            os.utime(self._file(worker))
        except FileNotFoundError:
            return False
        return True

    async def end_expired(self) -> Sequence[str]:
        expired = []
        for worker, lease in await self._database.read(select(workers.c.id, workers.c.lease)):
            if self._renewed_at(worker) + lease < time.time():
                async with self._database.transaction() as link:
                    # The wait for the lock may have been long enough for the worker to come back.
                    if self._renewed_at(worker) + lease < time.time():
                        await self.end(worker)
                        await link.sql.execute(delete(workers).where(workers.c.id == worker))
                        expired.append(worker)
        return expired

    async def end(self, worker: str) -> None:
        self._file(worker).unlink(missing_ok=True)

    def _file(self, worker: str) -> Path:
        return self._folder / f"{quote(worker, safe='')}.lease"

    def _renewed_at(self, worker: str) -> float:
        try:
            return self._file(worker).stat().st_mtime
        except FileNotFoundError:
            return 0
