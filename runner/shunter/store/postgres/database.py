"""Postgres, directly or through a pooler in transaction mode."""

import asyncio
import math
import re
import secrets
from collections.abc import Collection, Sequence
from typing import Any

import asyncpg
from sqlalchemy import Column, ColumnElement, Executable, NullPool, Row, Table, any_, literal
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.asyncio import create_async_engine

from shunter.errors import ConfigurationError
from shunter.settings import Settings
from shunter.store.database import Database
from shunter.store.pool import Link, Pool
from shunter.store.postgres.queue import PostgresQueue
from shunter.store.postgres.routines import SCHEMA_LOCK
from shunter.store.qualifying import OWN_SCHEMA
from shunter.store.records import Signals

_OLDEST_VERSION = 14
_SCHEMA = """coalesce((
    SELECT nspname FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
    WHERE c.oid = to_regclass('shunter_version')), current_schema())"""
_CHANNEL = "shunter"
_LISTENER_CHECK_INTERVAL = 15.0
# Connection faults, a read-only standby, an idle limit, exhausted resources, a shutdown and I/O errors.
_OUTAGE_SQLSTATES = ("08", "25006", "25P03", "53", "57P", "58")
_BEGIN_BY_INDEX = "BEGIN READ ONLY" + "".join(
    f"; SET LOCAL {name} = off"
    for name in ("jit", "enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_incremental_sort")
)
# The server's own idle limit does not run in the middle of a statement, as between preparing and executing it.
_END_STALLED_TRANSACTIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change + substring(application_name, '^shunter, idle limit ([0-9]+ms)$')::interval < now()"""


def _idle_limit(seconds: float) -> str:
    limit = f"{min(math.ceil(1000 * seconds), 2**31 - 1)}ms"
    return (
        f"SET LOCAL idle_in_transaction_session_timeout = '{limit}'; "
        f"SET LOCAL application_name = 'shunter, idle limit {limit}'"
    )


class PostgresLink(Link):
    @property
    def in_transaction(self) -> bool:
        return not self.driver.is_closed() and bool(self.driver.is_in_transaction())

    @property
    def usable(self) -> bool:
        return super().usable and not self.driver.is_closed()

    async def begin(self, *, impatient: bool = False, idle_limit: float | None = None) -> None:
        # Without the check, the server would finish a long statement of a link that has been severed.
        await self.driver.execute(
            "BEGIN; SET LOCAL client_connection_check_interval = 250"
            + ("; SET LOCAL lock_timeout = 100" if impatient else "")
            + (f"; {_idle_limit(idle_limit)}" if idle_limit else "")
        )

    async def limit_idling(self, seconds: float) -> None:
        await self.driver.execute(_idle_limit(seconds))

    async def commit(self) -> None:
        if await self.driver.execute("COMMIT") != "COMMIT":
            raise RuntimeError("The transaction was rolled back by an error that was caught.")

    def sever(self) -> None:
        super().sever()
        self.driver.terminate()


def _is_outage(error: BaseException) -> bool:
    sqlstate = getattr(getattr(error, "orig", error), "sqlstate", None)
    return bool(sqlstate and sqlstate.startswith(_OUTAGE_SQLSTATES))


def _for_asyncpg(url: str) -> str:
    """It would send the server another client's option as a setting, and be refused."""
    url = re.sub(r"(?<=[?&])(channel_binding|connect_timeout|pgbouncer|supa)=[^&]*&?", "", url)
    url = re.sub(r"(?<=[?&])ssl=", "sslmode=", re.sub(r"(?<=[?&]ssl=)true\b", "require", url))
    return re.sub(r"^postgres(ql)?\+\w+:", "postgresql:", url).rstrip("?&")


class Postgres(Database):
    single_writer = False

    def __init__(self, settings: Settings) -> None:
        self._url = _for_asyncpg(settings.database_url)
        self._timeout = settings.database_timeout
        self._behind_pooler: bool | None = None
        self.schema = ""  # known once a connection has been made
        self._sender = secrets.token_hex(8)
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            creator=self._adapted_connection,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
        )
        self.reads = self.writes = self._pool(settings.pool_size)
        self.hot = self._pool(4)
        self.hooks = self._pool(settings.hook_pool_size)
        self.queue = PostgresQueue(self.hot, self.writes, lambda: self.schema)

    @property
    def pools(self) -> dict[str, Pool]:
        return {"general": self.reads, "queue": self.hot, "hooks": self.hooks}

    async def read_by_index(self, statement: Executable, parameters: Any = None) -> Sequence[Row[*tuple[Any, ...]]]:
        async with self.reads.borrow() as link:
            await link.driver.execute(_BEGIN_BY_INDEX)
            rows = (await link.sql.execute(statement, parameters)).all()
            await link.commit()
        return rows

    def leading_key(self, column: Column[Any], value: object) -> ColumnElement[bool]:
        # Given `column = value`, the planner would see that the primary key has the wanted order too, and may walk it.
        return self.among(column, [value])

    def among(self, column: Column[Any], values: Collection[Any]) -> ColumnElement[bool]:
        return column == any_(literal(list(values), postgresql.ARRAY(column.type)))  # one parameter, not one each

    def upsert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    async def check_server(self, link: Link) -> None:
        if (version := link.driver.get_server_version().major) < _OLDEST_VERSION:
            raise ConfigurationError(f"Shunter needs Postgres {_OLDEST_VERSION} or newer, not {version}.")
        # Under a stricter level, a claim would not see what was committed while it waited for the queue's lock.
        if (level := await link.driver.fetchval("SHOW default_transaction_isolation")) != "read committed":
            raise ConfigurationError(
                f"Shunter cannot keep subjects in order at the isolation level {level}. Run: "
                "ALTER ROLE CURRENT_USER SET default_transaction_isolation = 'read committed'"
            )

    async def lock_schema(self, link: Link) -> None:
        await link.driver.execute(f"SELECT pg_advisory_xact_lock({SCHEMA_LOCK})")

    async def end_stalled_transactions(self) -> None:
        async with self.writes.borrow() as link:
            await link.driver.execute(_END_STALLED_TRANSACTIONS)

    async def broadcast(self, signals: set[str]) -> None:
        async with self.hot.borrow() as link:
            await link.driver.execute(f"NOTIFY {_CHANNEL}, '{self._sender} {' '.join(signals)}'")

    async def listen(self, hear: Signals) -> None:
        def on_notification(_connection: object, _pid: int, _channel: str, payload: str) -> None:
            sender, *signals = payload.split(" ")
            if sender != self._sender:
                for signal in signals:
                    hear(signal)

        if self._behind_pooler:
            await asyncio.Future()  # a pooler lends no connection for long enough, so polling is all there is
        pool, lost = self._pool(1), asyncio.Event()
        try:
            async with pool.borrow() as link:
                link.driver.add_termination_listener(lambda _: lost.set())
                await link.driver.add_listener(_CHANNEL, on_notification)
            while link.usable:
                try:
                    await asyncio.wait_for(lost.wait(), _LISTENER_CHECK_INTERVAL)
                except TimeoutError:
                    async with pool.borrow() as probed:
                        await probed.driver.execute("SELECT 1")
        finally:
            await pool.close()

    def _pool(self, size: int) -> Pool:
        return Pool(size, self._link, _is_outage, self._timeout)

    async def _link(self) -> Link:
        async with asyncio.timeout(self._timeout):
            sql = await self._engine.connect()
        await sql.execution_options(schema_translate_map={OWN_SCHEMA: self.schema})
        await sql.begin()  # only SQLAlchemy's own bookkeeping: a session that joins it can never commit
        return PostgresLink(sql, (await sql.get_raw_connection()).driver_connection)

    def _adapted_connection(self) -> Any:
        # Ordinary queries stay unnamed and uncached: they suit a pooler, and are planned for their parameters.
        dbapi: Any = self._engine.dialect.dbapi
        return dbapi.connect(
            async_creator_fn=self._connect, prepared_statement_cache_size=0, prepared_statement_name_func=lambda: ""
        )

    async def _connect(self) -> "asyncpg.Connection[Any]":
        if self._behind_pooler is None:
            probe = await asyncpg.connect(self._url, statement_cache_size=0)
            try:  # a pooler makes up the process id that it announces
                pid, self.schema = await probe.fetchrow(f"SELECT pg_backend_pid(), {_SCHEMA}")
                self._behind_pooler = pid != probe.get_server_pid()
            finally:
                probe.terminate()
        return await asyncpg.connect(self._url, statement_cache_size=0 if self._behind_pooler else 100)
