"""The connection pool for the peers that use psycopg."""

from psycopg import AsyncConnection
from psycopg_pool import AsyncConnectionPool

from benchmarks.apps.workload import DATABASE_URL, TUNING


async def use_autocommit(connection: AsyncConnection) -> None:
    await connection.set_autocommit(True)


def connection_pool() -> AsyncConnectionPool:
    """Autocommit, and no check of a connection before use, make a single statement a single round trip."""
    return AsyncConnectionPool(DATABASE_URL, min_size=TUNING["connections"], configure=use_autocommit, open=False)
