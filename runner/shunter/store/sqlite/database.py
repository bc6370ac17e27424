"""SQLite, for one machine: write-ahead log, full sync, one writer at a time."""

import asyncio
import os
import sqlite3
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import NullPool, Table, make_url
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.asyncio import create_async_engine

from shunter.settings import Settings
from shunter.store.database import Database
from shunter.store.pool import Link, Pool
from shunter.store.qualifying import OWN_SCHEMA
from shunter.store.records import Signals
from shunter.store.sqlite.queue import SqliteQueue

_BUSY_TIMEOUT = 0.05  # short, and tried again without end: SQLite's own waits grow too coarse, and cannot be cancelled
_STEPS_BETWEEN_CHECKS = 1_000_000
_BELL_INTERVAL = 0.05
_LOG_SHRINKS = "journal_size_limit = 16777216"  # or it would stay as large as a long reader once made it
_OUTAGES = {sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY}


def _error_code(error: BaseException) -> int:
    return int(getattr(getattr(error, "orig", error), "sqlite_errorcode", 0)) & 0xFF


async def _patiently(driver: Any, statement: str) -> None:
    while True:
        try:
            await driver.execute_fetchall(statement)
            return
        except sqlite3.OperationalError as error:
            if _error_code(error) != sqlite3.SQLITE_BUSY:
                raise


class SqliteLink(Link):
    @property
    def in_transaction(self) -> bool:
        return self.usable and bool(self.driver.in_transaction)

    async def begin(self, *, impatient: bool = False, idle_limit: float | None = None) -> None:
        await _patiently(self.driver, "BEGIN IMMEDIATE")

    async def close(self) -> None:
        with suppress(ValueError, sqlite3.Error):  # SQLAlchemy closes it itself when a statement is cancelled
            # An abandoned hook may be in the middle of a flush, and its next statement would commit by itself.
            await self.driver.execute_fetchall("PRAGMA query_only = ON")
            await self.driver.rollback()
        await super().close()


class Sqlite(Database):
    """Leases and wake-ups are the times of files beside the database, since a hook may hold the write lock."""

    single_writer = True

    def __init__(self, settings: Settings) -> None:
        url = make_url(settings.database_url)
        self._path = Path(url.database or "").expanduser().resolve()
        self.live_folder = self._beside = self._path.with_name(self._path.name + "-live")
        self._engine = create_async_engine(
            url.set(drivername="sqlite+aiosqlite", database=str(self._path)),
            connect_args={"timeout": _BUSY_TIMEOUT},
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            execution_options={"schema_translate_map": {OWN_SCHEMA: None}},
        )
        self._rung: dict[str, int] = {}
        self.reads = self._pool(settings.pool_size)
        self.writes = self.hot = self.hooks = self._pool(1)
        self.queue = SqliteQueue(self.writes)

    @property
    def pools(self) -> dict[str, Pool]:
        return {"general": self.reads, "queue": self.writes}

    def upsert(self, table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    async def lock_schema(self, link: Link) -> None:
        """Every transaction here holds the write lock already."""

    async def broadcast(self, signals: set[str]) -> None:
        for signal in signals:
            bell = self._beside / f"{signal}.bell"
            self._rung[bell.name] = now = time.time_ns()
            bell.touch()
            os.utime(bell, ns=(now, now))

    async def listen(self, hear: Signals) -> None:
        while True:
            for name in os.listdir(self._beside):  # noqa: PTH208
                if name.endswith(".bell") and (rung := _modified_ns(self._beside / name)) != self._rung.get(name):
                    self._rung[name] = rung
                    hear(name.removesuffix(".bell"))
            await asyncio.sleep(_BELL_INTERVAL)

    def _make_files(self) -> None:
        # Inputs hold secrets, so only the owner may read what Shunter creates.
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._beside.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError):  # closing a database that is open elsewhere in this process drops its locks
            self._path.touch(mode=0o600, exist_ok=False)

    def _pool(self, size: int) -> Pool:
        return Pool(size, self._link, lambda error: _error_code(error) in _OUTAGES, timeout=None)

    async def _link(self) -> Link:
        self._make_files()
        sql = await self._engine.connect()
        link = SqliteLink(sql, (await sql.get_raw_connection()).driver_connection)
        # A cancelled statement and `close` may both stop the driver's thread, and a second stop is never answered.
        link.driver.stop = cache(link.driver.stop)
        try:
            await sql.begin()  # only SQLAlchemy's own bookkeeping: a session that joins it can never commit
            # Stops a statement of a severed link. An interrupt would miss one that had not begun yet.
            await link.driver.set_progress_handler(lambda: link.severed, _STEPS_BETWEEN_CHECKS)
            await link.driver.create_function("shunter_now", 0, time.time)
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", _LOG_SHRINKS):
                await _patiently(link.driver, f"PRAGMA {pragma}")
        except BaseException:
            await link.close()
            raise
        return link


def _modified_ns(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0
