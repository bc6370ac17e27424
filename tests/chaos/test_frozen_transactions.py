"""A process that freezes inside a Postgres transaction keeps its locks for a bounded time."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from shunter import App, Settings, Train
from shunter.errors import Unavailable
from shunter.store.dialects import database_for
from shunter.store.postgres.database import PostgresConnection
from tests.faults.support import connected
from tests.support.waiting import eventually

TIMEOUT = 1.0
LOCK = "SELECT pg_advisory_xact_lock(7)"


class Nothing(BaseModel): ...


def replica(url, hook=None, **settings):
    app = App(Settings(database_url=url, database_timeout=TIMEOUT, **settings))

    @app.train("child")
    async def child(input: Nothing) -> None: ...

    @app.train("parent")
    class Parent(Train[Nothing, None]):
        async def on_queue(self, input, ctx):
            await ctx.session.exec(text(LOCK))
            await hook(ctx)

        async def run(self, input): ...

    return app


class Freezer:
    """Runs a replica on a thread of its own. `freeze` blocks that thread, which the server cannot tell from SIGSTOP."""

    def __init__(self):
        self._frozen, self._thawed = threading.Event(), threading.Event()

    def freeze(self):
        self._frozen.set()
        self._thawed.wait()

    @asynccontextmanager
    async def frozen_in_an_enqueue(self, app):
        async def enqueue():
            async with app.running(worker=False):
                await asyncio.gather(app.enqueue("parent"), return_exceptions=True)

        thread = asyncio.create_task(asyncio.to_thread(asyncio.run, enqueue()))
        try:
            await eventually(self._frozen.is_set)
            yield
        finally:
            self._thawed.set()
            await thread


async def lock_is_freed(url):
    async with connected(url) as other:
        return await eventually(lambda: other.fetchval("SELECT pg_try_advisory_xact_lock(7)"))


async def test_a_replica_frozen_before_its_commit_gives_up_its_keys_long_before_the_hook_limit(
    postgres_url, monkeypatch
):
    freezer, commit = Freezer(), PostgresConnection.commit

    async def hook(ctx):
        await ctx.enqueue("child", idempotency_key="contested")
        monkeypatch.setattr(PostgresConnection, "commit", freeze_and_commit)

    async def freeze_and_commit(link):
        monkeypatch.undo()
        freezer.freeze()
        await commit(link)

    async def enqueue_child():
        try:
            return await app.enqueue("child", idempotency_key="contested")
        except Unavailable:
            return None

    async with replica(postgres_url).running(worker=False) as app:
        async with freezer.frozen_in_an_enqueue(replica(postgres_url, hook, max_queue_hook_duration=None)):
            child = await eventually(enqueue_child)
        async with connected(postgres_url) as database:
            assert await database.fetchval("SELECT array_agg(id) FROM shunter_jobs") == [child.id]


async def test_a_replica_frozen_in_a_hook_loses_its_locks_after_the_hook_limit(postgres_url):
    freezer = Freezer()

    async def hook(ctx):
        freezer.freeze()

    async with freezer.frozen_in_an_enqueue(replica(postgres_url, hook, max_queue_hook_duration=1)):
        assert await lock_is_freed(postgres_url)


async def test_a_transaction_that_stalls_in_the_middle_of_a_statement_is_ended_by_another_replica(postgres_url):
    database = database_for(Settings(database_url=postgres_url))
    link = await database.writes.acquire()
    try:
        async with replica(postgres_url).running(worker=False):
            await link.begin(idle_limit=TIMEOUT)
            await link.driver.execute(LOCK)
            await link.driver.prepare("SELECT 1")
            assert await lock_is_freed(postgres_url)
    finally:
        database.writes.release(link)
        await database.close()


@pytest.mark.parametrize("limit", [30 * 86_400, None])
async def test_a_hook_within_its_limit_may_leave_its_transaction_idle(postgres_url, limit):
    app = replica(postgres_url, lambda ctx: asyncio.sleep(1.5 * TIMEOUT), max_queue_hook_duration=limit)
    async with app.running(worker=False):
        assert (await app.enqueue("parent")).state == "queued"
