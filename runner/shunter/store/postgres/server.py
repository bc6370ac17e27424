"""Opens connections to the server that a URL names, and learns from the first what all later ones need."""

import hashlib
import socket
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg

from shunter.store.postgres.url import read_url

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[Any]
else:
    Connection = asyncpg.Connection

# Of the schemas on the path: the first that holds an installation, or else the first that exists.
_SCHEMA = """
    SELECT coalesce((
        SELECT nspname FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
        WHERE c.oid = to_regclass('shunter_version')), current_schema())"""
_TRY_NEXT_HOST = (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched)


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def set_search_path(path: str) -> str:
    """A statement that sets the path until the transaction ends. It has no parameter, so others can follow it."""
    escaped = path.replace("\\", "\\\\").replace("'", "''")
    return f"SELECT set_config('search_path', E'{escaped}', true)"


class Server:
    """All of a process's event loops share one, so that they agree on the schema."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = read_url(url)
        self._dsns = self.url.dsns
        self._timeout_per_host = self.url.connect_timeout or timeout / len(self._dsns)
        self.connect_timeout = max(timeout, self._timeout_per_host * len(self._dsns))
        # These are known once a connection has been made.
        self.schema = ""
        self.behind_pooler: bool | None = None

    @property
    def installation(self) -> str:
        """Eight hex digits that tell this installation's locks and notifications from those of other schemas."""
        return hashlib.sha256(self.schema.encode()).hexdigest()[:8]

    async def connect(self) -> Connection:
        if self.behind_pooler is None:
            await self._inspect()
        return await self._connect(statement_cache_size=0 if self.behind_pooler else 100)

    async def _inspect(self) -> None:
        connection = await self._connect(statement_cache_size=0)
        try:
            await connection.execute("BEGIN")
            if self.url.schemas:
                await connection.execute(set_search_path(",".join(map(quoted_name, self.url.schemas))))
            schema = await connection.fetchval(_SCHEMA)
            # A pooler makes up the process id that it announces.
            pooled = await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid()
            await connection.execute("COMMIT")
        finally:
            connection.terminate()
        if self.behind_pooler is None:  # another connection may have got here first
            self.schema = schema or next((name for name in self.url.schemas if name != "$user"), "")
            self.behind_pooler = pooled or self.url.names_a_pooler

    async def _connect(self, statement_cache_size: int) -> Connection:
        """asyncpg has one timeout for all hosts, which a silent host would use up. So each is tried apart."""
        *earlier, last = self._dsns
        for dsn in earlier:
            try:
                return await self._connect_to(dsn, statement_cache_size)
            except _TRY_NEXT_HOST:
                continue
        return await self._connect_to(last, statement_cache_size)

    async def _connect_to(self, dsn: str, statement_cache_size: int) -> Connection:
        connection: Any = await asyncpg.connect(
            dsn, timeout=self._timeout_per_host, statement_cache_size=statement_cache_size
        )
        self._dsns = sorted(self._dsns, key=lambda other: other != dsn)  # the next connection starts with this host
        try:
            tcp = connection._transport.get_extra_info("socket")  # asyncpg has no public way to its socket
            if tcp.family != socket.AF_UNIX:
                for option in self.url.socket_options:
                    tcp.setsockopt(*option)
        except BaseException:
            connection.terminate()
            raise
        return connection  # type: ignore[no-any-return]
