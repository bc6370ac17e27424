"""What a hook, and the enqueues inside it, write together. It opens only when a hook first needs the database."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from sqlalchemy.exc import InvalidRequestError

from shunter.admission.session import HookSession
from shunter.errors import Unavailable
from shunter.store import Store
from shunter.store.intake import KeyTaken
from shunter.store.open_transactions import SessionMisuse, open_transactions
from shunter.store.open_transactions import refuse_second_writer as refuse_second_writer
from shunter.store.pool import Deadline, Link
from shunter.store.records import NewJob


class HookTransaction:
    def __init__(self, store: Store, hook_limit: float | None = None) -> None:
        self._store = store
        self._pool = store.database.hooks
        self._idle_limit = hook_limit and self._pool.timeout and hook_limit + self._pool.timeout
        self._session: HookSession | None = None
        self._link: Link | None = None
        self._ended = False
        self._locked_out_since: float | None = None
        self._locked_out_for = 0.0

    @property
    def session(self) -> HookSession:
        if self._session is None:
            self._session = HookSession(self.connect)
        return self._session

    @property
    def excused_time(self) -> float:
        """How long it has waited for SQLite's one write lock, which does not count against the hook."""
        return self._locked_out_for + (time.monotonic() - self._locked_out_since if self._locked_out_since else 0)

    @property
    def holds_the_only_write_lock(self) -> bool:
        return self._link is not None and self._store.database.single_writer

    async def connect(self) -> Link:
        if self._link is None and not self._ended:
            self._locked_out_since = time.monotonic() if self._store.database.single_writer else None
            try:
                await self._open()
            finally:
                self._locked_out_for, self._locked_out_since = self.excused_time, None
        if self._link is None or self._ended:
            raise SessionMisuse("This session's transaction is over.")
        return self._link

    def check_session(self) -> None:
        if self._session and self._session.sync_session.misuse:
            raise self._session.sync_session.misuse
        if self._session and self._session.busy:
            raise SessionMisuse("The hook returned while a task of its own was still using ctx.session.")

    def raise_if_outage(self, error: BaseException) -> None:
        if self._link:
            self._pool.raise_if_outage(self._link, error)

    async def try_group_commit(self, new: Sequence[NewJob]) -> bool:
        """A hook that never used the database, or only added objects, needs no transaction of its own."""
        if self._link or (self._session and not self._session.only_added):
            return False
        refuse_second_writer()
        objects = list(self._session.new) if self._session else []
        if not objects:
            await commit_jobs(self._store, new)
            return True
        self.session.expunge_all()
        try:
            await self._store.intake.add_together(new, objects)
        except (Unavailable, KeyTaken):
            raise
        except Exception:
            self.session.add_all(objects)  # it may only have had to wait for a lock, which it can do alone
            return False
        return True

    async def flush(self) -> None:
        link = await self.connect()
        await self.session.last_flush()
        if not (self.session.is_active and link.in_transaction):
            raise SessionMisuse("The session's transaction was ended, or rolled back by an error that was caught.")

    async def commit(self, new: Sequence[NewJob]) -> None:
        link = await self.connect()
        try:
            with Deadline(link, self._pool.timeout):
                if new and self._pool.timeout:  # other replicas' group commits may have to wait for these keys
                    await link.limit_idling(self._pool.timeout)
                await self._store.intake.write(link, new)
                await link.commit()
        except Exception as error:
            self.raise_if_outage(error)
            raise
        except BaseException:
            link.sever()
            raise
        self._store.intake.announce(new)

    async def end(self, *, abandoned: bool) -> None:
        """Roll back whatever is not committed. The connection is reused only if nothing can still be using it."""
        self._ended = True
        link, self._link = self._link, None
        abandoned = abandoned or bool(self._session and self._session.busy)
        if self._session and not abandoned:
            with suppress(InvalidRequestError):
                self._session.take_away()
        if link is None:
            return
        try:
            if abandoned:
                link.sever()
            elif link.in_transaction:
                await self._pool.roll_back(link)
        finally:
            self._pool.release(link)

    async def _open(self) -> None:
        refuse_second_writer()
        link = await self._pool.acquire()
        try:
            with Deadline(link, self._pool.timeout):
                await link.begin(idle_limit=self._idle_limit)
            if not self._ended:
                self._link = link
        except Exception as error:
            self._pool.raise_if_outage(link, error)
            raise
        finally:
            if self._link is not link:
                link.sever()
                self._pool.release(link)


@asynccontextmanager
async def own_session(store: Store) -> AsyncIterator[HookSession]:
    """A session outside any hook. It commits when the block ends without raising."""
    transaction, enclosing = HookTransaction(store), open_transactions.get()
    open_transactions.set((*enclosing, transaction))
    try:
        yield transaction.session
        transaction.check_session()
        if not await transaction.try_group_commit(()):
            await transaction.flush()
            await transaction.commit(())
    except Exception as error:
        transaction.raise_if_outage(error)
        raise
    finally:
        open_transactions.set(enclosing)  # not `reset`: a service or a fixture may end in another context
        await transaction.end(abandoned=False)


async def commit_jobs(store: Store, new: Sequence[NewJob]) -> None:
    """All or none, through the group commit."""
    if len(new) == 1 and not new[0].requeued_from:
        if await store.intake.add(new[0]) is None:
            raise KeyTaken(new[0])
    elif new:
        await store.intake.add_together(new)
