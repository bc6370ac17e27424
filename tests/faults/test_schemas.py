"""Installations in several schemas of one database, directly and through PgBouncer."""

import asyncio
from contextlib import nullcontext
from urllib.parse import quote

import pytest
from sqlalchemy import text

from shunter import Settings
from shunter.errors import ConfigurationError, JobNotFound
from shunter.store.dialects import database_for
from shunter.store.schema import migrate
from tests.faults.support import connected
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import eventually
from tests.worker.support import ended

INSTALLATIONS = """
    SELECT array_agg(schemaname::text ORDER BY schemaname) FROM pg_tables WHERE tablename = 'shunter_version'"""


@pytest.fixture(params=["direct", "pooled"])
def url(request, postgres_url):
    with pgbouncer(postgres_url, 5) if request.param == "pooled" else nullcontext(postgres_url) as url:
        yield url


@pytest.fixture
async def open_database():
    databases = []

    async def open_database(url, **settings):
        databases.append(database := database_for(Settings(database_url=url, **{"database_timeout": 30, **settings})))
        await migrate(database)
        return database

    yield open_database
    for database in databases:
        await database.close()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["second", 'Odd "na\'me". %s :x $1 $$ \\ é'])
async def test_two_installations_see_only_their_own_jobs(scene, url, postgres_url, name):
    first, second = (scene.app(one, database_timeout=30) for one in (url, f"{url}?schema={quote(name)}"))
    async with first.running(worker=False), second.running():
        waiting = await first.enqueue("hooked", idempotency_key="same")
        for train in ("hooked", "steps"):
            job = await second.enqueue(train, {"subject": "s"}, idempotency_key="same")
            assert (await ended(second, job)).state == "succeeded"
        with pytest.raises(JobNotFound):
            await second.job(waiting.id)
        assert (await first.job(waiting.id)).state == "queued"
        assert b'shunter_workers{train="plain"} 0' in await first.runtime.scrape()
        assert b'shunter_workers{train="plain"} 1' in await second.runtime.scrape()
        await second.runtime.store.database.check_health()
        await second.runtime.store.database.queue.vacuum()
    async with connected(postgres_url) as admin:
        assert set(await admin.fetchval(INSTALLATIONS)) == {"public", name}


@pytest.mark.parametrize(
    ("options", "schema", "path"),
    [
        ("schema=Jobs", "Jobs", '"$user", public'),
        ("currentSchema=Jobs", "jobs", '"$user", public'),
        ("search_path=jobs", "jobs", "jobs"),
        ("options=" + quote(r'-c search_path="My\ Jobs"'), "My Jobs", '"My Jobs"'),
        ("options=-csearch_path%3Dmissing,public", "public", "missing,public"),
        ("schema=jobs&search_path=mine", "jobs", "mine"),
    ],
)
async def test_the_url_chooses_the_schema_and_only_a_path_changes_the_users(scene, url, options, schema, path):
    async with scene.observer(f"{url}?{options}", database_timeout=30) as app, app.session() as session:
        assert app.runtime.store.database.schema == schema
        assert await session.scalar(text("SHOW search_path")) == path


async def test_an_installation_is_found_behind_a_newer_schema_and_kept_by_every_loop(postgres_url, open_database):
    async with connected(postgres_url) as admin:
        await admin.execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER")  # which now leads the default path
        database = await open_database(postgres_url)
        await admin.execute("CREATE TABLE shunter_version (version_num text)")
    other = database.for_another_loop()
    await other.read(text("SELECT 1"))
    await other.close()
    assert database.schema == other.schema == "public"


async def test_a_database_with_no_schema_says_so(postgres_url, open_database):
    async with connected(postgres_url) as admin:
        await admin.execute("DROP SCHEMA public CASCADE")
    with pytest.raises(ConfigurationError, match="schema=NAME"):
        await open_database(postgres_url)


async def test_one_installations_migration_does_not_hold_up_another(url, open_database):
    first = await open_database(url)
    async with first.writes.borrow(transaction=True, long_running=True) as link:
        await first.lock_schema(link)
        await asyncio.wait_for(open_database(f"{url}?schema=second"), 20)


async def test_only_its_own_installation_ends_a_stalled_transaction(url, open_database):
    first, second = await open_database(url), await open_database(f"{url}?schema=second")
    link = await first.writes.acquire()
    try:
        await link.begin(idle_limit=3600)
        name = await link.driver.fetchval("SHOW application_name")
        await link.driver.execute(f"SET LOCAL application_name = '{name.replace('3600000ms', '0ms')}'")
        await second.end_stalled_transactions()
        assert await link.driver.fetchval("SELECT true")
        await first.end_stalled_transactions()
        await eventually(lambda: not link.usable)
    finally:
        first.writes.release(link)


async def test_wake_ups_stay_within_an_installation(postgres_url, open_database):
    listener, peer = await open_database(postgres_url), await open_database(postgres_url)
    stranger, heard = await open_database(f"{postgres_url}?schema=second"), []

    async def heard_from_peer(signal):
        await stranger.broadcast({"foreign"})
        await peer.broadcast({signal})
        return signal in heard

    listening = asyncio.create_task(listener.listen(heard.append))
    for signal in ("first", "second"):
        await eventually(lambda signal=signal: heard_from_peer(signal))
    listening.cancel()
    await asyncio.wait([listening])
    assert set(heard) == {"first", "second"}


@pytest.mark.slow
async def test_a_pooler_that_delivers_no_notification_is_named_once_and_commits_wake_instead(
    postgres_url, open_database, caplog
):
    with pgbouncer(postgres_url) as url:
        database, heard = await open_database(url), []
        for _ in range(2):
            heard.clear()
            listening = asyncio.create_task(database.listen(heard.append))
            await eventually(lambda: heard)
            heard.clear()
            await database.write(text("UPDATE shunter_version SET version_num = version_num"))
            await eventually(lambda: heard)
            listening.cancel()
            await asyncio.wait([listening])
    assert caplog.text.count("delivers no notifications") == 1
