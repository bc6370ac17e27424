import asyncio
import signal
import sqlite3
from contextlib import closing, suppress
from uuid import UUID

import httpx
import pytest
from sqlalchemy import select

from shunter.store import tables
from tests.faults.support import LEASE, exit_code, held, probe_turns
from tests.support.waiting import eventually
from tests.worker.support import ended, outcomes


def client_of(server):
    return httpx.AsyncClient(base_url=server.url, headers={"Authorization": "Bearer alice-key"}, timeout=70)


async def test_sigterm_answers_a_long_poll_and_lets_running_jobs_finish(scene, sqlite_url):
    server = await scene.process("serve", sqlite_url, shutdown_grace=100)
    async with client_of(server) as client:
        exiting = await client.post("/v1/trains/exit/run")
        assert exiting.json()["code"] == "train_failed", "a train's task cannot make the process exit"

        location = (await client.post("/v1/trains/await/enqueue", json=held("job"))).headers["location"]
        poll = asyncio.create_task(client.get(location, params={"wait": 60}))
        await scene.saw("start job 1")
        await client.get(location)
        server.signal(signal.SIGTERM)
        assert (await asyncio.wait_for(poll, 30)).json()["state"] == "running"
        await probe_turns(server, "/readyz", 503)
        assert server.probe("/healthz") == 200
        scene.release("job-1")
        assert await exit_code(server) == 0
    async with scene.observer(sqlite_url) as app:
        assert outcomes(await app.job(UUID(location.rpartition("/")[2]))) == ["succeeded"]
        assert len(await app.runtime.store.members.all()) == 1


async def test_a_request_that_outlasts_the_grace_is_told_to_try_again_and_leaves_no_job(start, sqlite_url):
    server = await asyncio.to_thread(
        start("serve", "tests.apps.hooks:app", database_url=sqlite_url, shutdown_grace=0.1).ready
    )
    async with client_of(server) as client:
        stuck = asyncio.create_task(client.post("/v1/trains/stuck/enqueue"))
        await eventually(lambda: server.client().get("/v1/jobs").json()["items"])
        server.signal(signal.SIGTERM)
        answer = await stuck
    assert (answer.status_code, "retry-after" in answer.headers) == (503, True)
    assert await exit_code(server) == 0
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as database:
        assert database.execute("SELECT count(*) FROM shunter_jobs").fetchone() == (0,)


@pytest.mark.slow
async def test_after_sigterm_a_thread_that_will_not_stop_keeps_its_job_until_the_process_is_gone(scene, database_url):
    worker = await scene.process("worker", database_url, shutdown_grace=0.2, lease=LEASE)
    async with scene.observer(database_url, lease=LEASE) as app:
        stubborn, polite = await app.enqueue("thread", held("thread", "s")), await app.enqueue("await", held("await"))
        await scene.saw("start thread 1", "start await 1")
        scene.release("thread-2", "await-2")
        async with scene.app(database_url).running():
            worker.signal(signal.SIGTERM)
            assert outcomes(await ended(app, polite)) == ["released", "succeeded"]
            await scene.saw("start thread 2")
            assert worker.popen.poll() == 0
            assert outcomes(await ended(app, stubborn)) == ["lost", "succeeded"]


@pytest.mark.slow
async def test_every_job_that_got_a_202_is_in_the_database_after_the_server_is_killed_under_load(scene, database_url):
    server, accepted = await scene.process("serve", database_url), []

    async def call(client, number):
        with suppress(httpx.TransportError):
            while True:
                if number % 4:
                    answer = await client.post(f"/v1/trains/{('plain', 'await', 'hooked')[number % 3]}/enqueue")
                    ids = [answer.json()]
                else:
                    answer = await client.post("/v1/trains/plain/enqueue-batch", json=[{"input": {}}] * 20)
                    ids = answer.json()["results"]
                assert answer.status_code == 202
                accepted.extend(UUID(job["id"]) for job in ids)

    async with client_of(server) as client, asyncio.TaskGroup() as callers:
        for number in range(16):
            callers.create_task(call(client, number))
        await eventually(lambda: len(accepted) >= 3000, 90)
        server.kill()
    async with scene.observer(database_url) as app:
        stored = await app.runtime.store.database.read(select(tables.jobs.c.id))
    assert set(accepted) <= {row.id for row in stored}
