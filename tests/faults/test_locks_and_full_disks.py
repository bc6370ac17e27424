"""A database that answers but cannot take writes fails callers promptly, fails readiness, and recovers unaided."""

import asyncio
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext
from uuid import uuid4

import pytest
from sqlalchemy import text

from shunter import Settings
from shunter.errors import ConfigurationError, Unavailable
from shunter.store.dialects import database_for
from shunter.store.records import Demand, NewJob
from tests.faults.support import connected
from tests.support.databases import missing
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import Cluster, private_folder, server_binaries, unprivileged
from tests.support.waiting import eventually
from tests.worker.support import ended

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def path_of(url):
    return url.removeprefix("sqlite:///")


@asynccontextmanager
async def locked(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(path_of(url), isolation_level=None, check_same_thread=False)) as other:
            await asyncio.to_thread(other.execute, "BEGIN IMMEDIATE")
            yield
    else:
        async with connected(url) as other, other.transaction():
            await other.execute("LOCK TABLE shunter_jobs")
            yield


@contextmanager
def small_disk(megabytes):
    folder = private_folder("shunter-disk-")
    try:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder]
        if sys.platform != "linux" or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("A small disk needs the right to mount a tmpfs.")
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
    finally:
        folder.rmdir()


@contextmanager
def filled(folder):
    room = os.statvfs(folder)
    (ballast := folder / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize))
    yield
    ballast.unlink()


async def refused(app, train="plain"):
    try:
        await asyncio.wait_for(app.enqueue(train, {"name": os.urandom(50_000).hex()}), 20)
    except Unavailable:
        return True
    return False


async def assert_reported(app, reason):
    await eventually(lambda: not app.runtime.ready)
    assert app.runtime.healthy
    assert f'shunter_database_fault{{reason="{reason}"}} 1'.encode() in app.runtime.metrics.render()


async def assert_recovers(app, caplog, cause):
    await eventually(lambda: app.runtime.ready)
    assert (await ended(app, await app.enqueue("hooked"))).state == "succeeded"
    errors = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert len(errors) == 1 and cause in errors[0], errors


async def assert_survives_filling(disk, app, caplog):
    with filled(disk):
        await eventually(lambda: refused(app))
        with pytest.raises(Unavailable):
            await app.runtime.store.database.check_health()
        await assert_reported(app, "full")
    await assert_recovers(app, caplog, "disk is full")


@pytest.mark.slow
async def test_another_clients_lock_fails_callers_and_readiness_until_it_is_gone(scene, database_url, caplog):
    async with scene.app(database_url, database_timeout=2).running() as app:
        async with locked(database_url):
            assert all(await asyncio.gather(*(refused(app, train) for train in ("plain", "hooked") * 10)))
            await assert_reported(app, "locked")
            assert await refused(app)
        await assert_recovers(app, caplog, "locked by another client")
    assert database_url.startswith("sqlite") or "has AccessExclusiveLock on shunter_jobs" in caplog.text


@pytest.mark.slow
async def test_a_lock_is_noticed_by_a_replica_that_gets_no_request(scene, database_url):
    async with scene.observer(database_url, database_timeout=1) as app, locked(database_url):
        await assert_reported(app, "locked")


@pytest.mark.parametrize("route", [nullcontext, lambda url: pgbouncer(url, 30)], ids=["direct", "pooled"])
async def test_no_backend_goes_on_waiting_after_its_call_has_failed(scene, postgres_url, route):
    with route(postgres_url) as url:
        async with connected(postgres_url) as admin, locked(postgres_url):
            database = database_for(Settings(database_url=url, database_timeout=1))

            async def insert():
                async with database.hot.borrow() as link:
                    await database.queue.insert(link, [job])

            async def in_transaction():
                async with database.transaction() as link:
                    await link.sql.execute(count)

            count, job = text("SELECT count(*) FROM shunter_jobs"), NewJob(uuid4(), "plain", b"{}", None, None)
            calls = (
                insert(),
                database.queue.exchange([], Demand("worker", ["plain"], 1, False, [job])),
                database.read(count),
                database.read_by_index(count),
                database.write(text("DELETE FROM shunter_jobs")),
                in_transaction(),
            )
            failures = await asyncio.gather(*calls, return_exceptions=True)
            await database.close()
            assert all(isinstance(failure, Unavailable) for failure in failures), failures
            await eventually(lambda: admin.fetchval(f"SELECT ({WAITING}) = 0"), 5)


async def test_time_limits_stay_off_users_sessions_long_work_and_a_poolers_connections(scene, postgres_url):
    limits = "SELECT current_setting('lock_timeout') || ' ' || current_setting('statement_timeout')"
    async with scene.observer(postgres_url) as app:
        async with app.session() as session:
            assert await session.scalar(text(limits)) == "0 0"
        database = app.runtime.store.database
        for transaction in (False, True):
            async with database.writes.borrow(transaction=transaction, long_running=True) as link:
                assert await link.driver.fetchval(limits) == "0 0"
            assert await database.read(text(limits)) == [("4s 10s",)]
    with pgbouncer(postgres_url, 1) as url:
        async with scene.observer(url, database_timeout=30) as app, connected(url) as other:
            await app.enqueue("plain")
            assert await other.fetchval(limits) == "0 0"


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 0.1])
async def test_sqlites_writers_wait_for_shunters_own_until_it_is_past_its_limit(scene, sqlite_url, limit):
    other = database_for(Settings(database_url=sqlite_url))
    async with scene.observer(sqlite_url, database_timeout=0.5) as app:
        link = await other.hooks.acquire()
        await link.begin(idle_limit=limit)
        enqueue = asyncio.create_task(refused(app))
        await asyncio.wait([enqueue], timeout=3)
        assert enqueue.done() == (not app.runtime.ready) == bool(limit)
        await link.commit()
        other.hooks.release(link)
        assert await enqueue == bool(limit)
        await eventually(lambda: app.runtime.ready)
        async with locked(sqlite_url):  # the writer that has finished excuses nobody
            assert await refused(app)
    await other.close()


@pytest.mark.slow
async def test_a_full_disk_under_sqlite_is_reported_until_there_is_room(scene, caplog):
    with small_disk(16) as disk:
        async with scene.app(f"sqlite:///{disk}/shunter.db").running() as app:
            await assert_survives_filling(disk, app, caplog)


@pytest.mark.slow
async def test_a_limit_on_the_size_of_sqlites_files_is_reported_until_it_is_lifted(scene, sqlite_url, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with scene.app(sqlite_url).running() as app:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        try:
            await eventually(lambda: refused(app))
            await assert_reported(app, "unwritable")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await assert_recovers(app, caplog, "cannot be written")


@pytest.mark.slow
async def test_a_lock_that_stops_only_claims_is_noticed_too(scene, postgres_url):
    async with scene.observer(postgres_url, database_timeout=1) as app, connected(postgres_url) as other:
        await other.execute("BEGIN; LOCK TABLE shunter_trains")
        await assert_reported(app, "locked")


@pytest.mark.slow
async def test_a_full_disk_under_postgres_is_reported_until_there_is_room(scene, caplog):
    if not server_binaries():
        missing("A Postgres server of the tests' own")
    with small_disk(32) as disk, Cluster(fsync="off") as cluster:
        if user := unprivileged().get("user"):
            shutil.chown(disk, user)
        async with connected(cluster.url()) as admin:
            await admin.execute(f"CREATE TABLESPACE small LOCATION '{disk}'")
            await admin.execute("CREATE DATABASE jobs TABLESPACE small")
        async with scene.app(cluster.url("jobs")).running() as app:
            await assert_survives_filling(disk, app, caplog)


def test_an_old_sqlite_is_refused_by_its_version(sqlite_url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(ConfigurationError, match=r"SQLite 3\.35 or newer, .* 3\.34\.1"):
        database_for(Settings(database_url=sqlite_url))


async def test_a_sqlite_file_that_is_not_utf8_is_refused(scene, tmp_path):
    with closing(sqlite3.connect(tmp_path / "wide.db")) as other:
        other.executescript("PRAGMA encoding = 'UTF-16le'; CREATE TABLE mine (a)")
    with pytest.raises(ConfigurationError, match="UTF-8, not UTF-16le"):
        async with scene.observer(f"sqlite:///{tmp_path}/wide.db"):
            pass
