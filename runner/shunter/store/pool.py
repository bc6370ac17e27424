"""Connections that can be given up at any moment.

The drivers' own pools cancel a query politely and then reuse the connection. That hangs behind a dead proxy, and
is unsafe while an abandoned hook may still hold it. Here a connection in any doubt is cut, never reused.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import AsyncConnection

from shunter.errors import Unavailable

_TICK = 0.5
_UNHURRIED_TIMEOUT = 3600.0


class DatabaseUnavailable(Unavailable):
    def __init__(self) -> None:
        super().__init__("The database is unavailable. Try again shortly.")


class Link(ABC):
    """One connection, in autocommit until `begin`: `sql` for ordinary queries, `driver` for the hot ones."""

    def __init__(self, sql: AsyncConnection, driver: Any) -> None:
        self.sql = sql
        self.driver = driver
        self.severed = False

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @property
    def usable(self) -> bool:
        return not (self.severed or self.sql.invalidated)

    @abstractmethod
    async def begin(self, *, impatient: bool = False, idle_limit: float | None = None) -> None:
        """`impatient` makes a statement fail rather than wait long for another transaction's rows.

        After `idle_limit` without a word the server rolls back, so a frozen or vanished process keeps no locks.
        """

    async def limit_idling(self, seconds: float) -> None:  # noqa: B027
        """Change the open transaction's `idle_limit`."""

    def for_session(self) -> Connection:
        """The connection as a session joins it. In SQLAlchemy's books it is begun, so the session cannot end it."""
        connection = self.sql.sync_connection
        assert connection is not None
        if not connection.in_transaction():  # a failed flush closes those books
            connection.begin()
        return connection

    async def commit(self) -> None:
        await self.driver.execute("COMMIT")

    async def rollback(self) -> None:
        if self.in_transaction:
            await self.driver.execute("ROLLBACK")

    def sever(self) -> None:
        """Stop all use of the connection at once. Its transaction never commits."""
        self.severed = True

    async def close(self) -> None:
        self.sever()
        await self.sql.invalidate()
        await self.sql.close()


class Deadline:
    """Severs a link that takes too long. It counts ticks, so time that the event loop spent blocked is forgiven."""

    def __init__(self, link: Link, seconds: float | None) -> None:
        self._link = link
        self._left = seconds
        self._timer: asyncio.TimerHandle | None = None
        self.passed = False

    def __enter__(self) -> "Deadline":
        self._tick()
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()

    def _tick(self) -> None:
        if self._left is None:
            return
        if self._left <= 0:
            self.passed = True
            self._link.sever()
        else:
            self._left -= _TICK
            self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)


class Pool:
    def __init__(
        self,
        size: int,
        connect: Callable[[], Awaitable[Link]],
        is_outage: Callable[[BaseException], bool],
        timeout: float | None,
    ) -> None:
        self.size = size
        self.in_use = 0
        self.timeout = timeout
        self._connect = connect
        self._is_outage = is_outage
        self._free = asyncio.Semaphore(size)
        self._idle: list[Link] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._outages = 0
        self._closed = False

    async def acquire(self) -> Link:
        outages = self._outages
        await self._free.acquire()
        try:
            if self._outages != outages or self._closed:
                raise DatabaseUnavailable  # those in line would each find that out in turn, one timeout at a time
            link = self._take_idle() or await self._open()
        except BaseException:
            self._free.release()
            raise
        self.in_use += 1
        return link

    def release(self, link: Link) -> None:
        self.in_use -= 1
        if link.usable and not link.in_transaction and not self._closed:
            self._idle.append(link)
            self._free.release()
        else:
            self._discard(link).add_done_callback(lambda _: self._free.release())

    @asynccontextmanager
    async def borrow(
        self, *, transaction: bool = False, impatient: bool = False, unhurried: bool = False
    ) -> AsyncIterator[Link]:
        link = await self.acquire()
        try:
            with Deadline(link, _UNHURRIED_TIMEOUT if unhurried else self.timeout) as deadline:
                try:
                    if transaction:
                        await link.begin(impatient=impatient, idle_limit=None if unhurried else self.timeout)
                    yield link
                    if transaction:
                        await link.commit()
                except Exception as error:
                    self._outages += deadline.passed
                    self.raise_if_outage(link, error)
                    await self.roll_back(link)
                    raise
                except BaseException:
                    link.sever()
                    raise
        finally:
            self.release(link)

    async def roll_back(self, link: Link) -> None:
        try:
            with Deadline(link, self.timeout):
                await link.rollback()
        except Exception:
            link.sever()  # which rolls back just as well

    def raise_if_outage(self, link: Link, error: BaseException) -> None:
        if not link.usable or self._is_outage(error):
            link.sever()
            self._discard_idle()  # they lead to the same server, which may be gone or read-only
            raise DatabaseUnavailable from error

    async def close(self) -> None:
        self._closed = True
        self._discard_idle()
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _take_idle(self) -> Link | None:
        while self._idle:
            if (link := self._idle.pop()).usable:
                return link
            self._discard(link)
        return None

    async def _open(self) -> Link:
        try:
            return await self._connect()
        except Exception as error:
            self._outages += 1
            raise DatabaseUnavailable from error

    def _discard_idle(self) -> None:
        while self._idle:
            self._discard(self._idle.pop())

    def _discard(self, link: Link) -> asyncio.Task[None]:
        link.sever()
        task = asyncio.create_task(link.close())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
        return task
