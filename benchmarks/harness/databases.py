"""Throwaway databases that the harness can query and copy."""

import asyncio
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import asyncpg

from tests.support.postgres import PreloadedCluster

# Memory and checkpoints are sized as on a small production server. Commits keep their default, full durability.
POSTGRES_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "max_connections": 300, "synchronous_commit": "on"}


class Database(ABC):
    url: str

    @abstractmethod
    def column(self, sql: str) -> list[Any]:
        """Run one statement, commit, and return the first column of its rows."""

    def value(self, sql: str) -> Any:
        return self.column(sql)[0]

    @abstractmethod
    def columns_of(self, table: str, of_type: str = "%") -> list[str]:
        """The names of its columns, or of those whose type is LIKE that."""

    @abstractmethod
    def tidy(self) -> None:
        """Do now the upkeep that a bulk load would otherwise set off during a measurement."""

    @abstractmethod
    def old_snapshot(self) -> AbstractContextManager[None]:
        """Another connection keeps a snapshot for the length of the block, as a backup or a long report does."""

    @abstractmethod
    def churned_bytes(self) -> int:
        """The size of what an old snapshot swells: Postgres's queue table and its indexes, or SQLite's log."""

    @abstractmethod
    def copy(self) -> Self: ...

    @abstractmethod
    def drop(self) -> None: ...


class PostgresServer:
    """Keeps a connection to each database, so that polling one costs the machine little."""

    def __init__(self, cluster: Any, runner: asyncio.Runner) -> None:
        self.cluster, self.runner = cluster, runner
        self.connections: dict[str, asyncpg.Connection[asyncpg.Record]] = {}

    def column(self, sql: str, database: str = "postgres") -> list[Any]:
        if database not in self.connections:
            self.connections[database] = self.runner.run(asyncpg.connect(self.cluster.url(database)))
        return [row[0] for row in self.runner.run(self.connections[database].fetch(sql))]

    def disconnect(self, database: str) -> None:
        if connection := self.connections.pop(database, None):
            self.runner.run(connection.close())


@contextmanager
def postgres_server() -> Iterator[PostgresServer]:
    with PreloadedCluster(**POSTGRES_SETTINGS) as cluster, asyncio.Runner() as runner:  # type: ignore[no-untyped-call]
        yield PostgresServer(cluster, runner)


class Postgres(Database):
    def __init__(self, server: PostgresServer, template: str = "template0") -> None:
        self.server, self.name = server, f"bench_{uuid4().hex}"
        self.url = server.cluster.url(self.name)
        server.column(f"CREATE DATABASE {self.name} TEMPLATE {template} STRATEGY file_copy")

    def column(self, sql: str) -> list[Any]:
        return self.server.column(sql, self.name)

    def columns_of(self, table: str, of_type: str = "%") -> list[str]:
        wanted = f"table_name = '{table}' AND data_type LIKE '{of_type}'"
        return self.column(f"SELECT column_name FROM information_schema.columns WHERE {wanted}")

    def tidy(self) -> None:
        self.column("VACUUM ANALYZE")
        self.column("CHECKPOINT")

    @contextmanager
    def old_snapshot(self) -> Iterator[None]:
        run = self.server.runner.run
        connection = run(asyncpg.connect(self.url))
        try:
            run(connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM shunter_trains"))
            yield
        finally:
            run(connection.close())

    def churned_bytes(self) -> int:
        return int(self.value("SELECT pg_total_relation_size('shunter_queue')"))

    def copy(self) -> Self:
        self.server.disconnect(self.name)
        return type(self)(self.server, template=self.name)

    def drop(self) -> None:
        self.server.disconnect(self.name)
        self.server.column(f"DROP DATABASE {self.name} WITH (FORCE)")


class Sqlite(Database):
    def __init__(self, parent: Path) -> None:
        self.folder = parent / uuid4().hex
        self.folder.mkdir()
        self.path = self.folder / "bench.db"
        self.url = f"sqlite:///{self.path}"

    def column(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return [row[0] for row in connection.execute(sql)]

    def columns_of(self, table: str, of_type: str = "%") -> list[str]:
        return self.column(f"SELECT name FROM pragma_table_info('{table}') WHERE type LIKE '{of_type}'")

    def tidy(self) -> None:
        self.column("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def old_snapshot(self) -> Iterator[None]:
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            connection.execute("BEGIN")
            connection.execute("SELECT count(*) FROM shunter_trains").fetchall()
            yield

    def churned_bytes(self) -> int:
        return self.path.with_name(f"{self.path.name}-wal").stat().st_size

    def copy(self) -> Self:
        self.tidy()
        twin = type(self)(self.folder.parent)
        shutil.copyfile(self.path, twin.path)
        return twin

    def drop(self) -> None:
        shutil.rmtree(self.folder)
