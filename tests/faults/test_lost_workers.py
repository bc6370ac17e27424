import asyncio
import os
import signal
import time

import aiosqlite
import httpx
import pytest
from sqlalchemy import select

from shunter.store import tables
from tests.faults.support import LEASE, connected, exit_code, held, probe_turns
from tests.support.waiting import eventually
from tests.worker.support import ended, job_once, outcomes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def test_a_killed_workers_jobs_run_again_or_fail_and_their_subjects_go_on(scene, database_url):
    server = await scene.process("serve", database_url, lease=LEASE)
    async with scene.observer(database_url, lease=LEASE) as app:
        head, following = await app.enqueue_many("await", [held("head", "s"), {"name": "next", "subject": "s"}])
        once, steps = await app.enqueue("once", held("once")), await app.enqueue("steps", held("steps"))
        run = asyncio.create_task(asyncio.to_thread(server.client().post, "/v1/trains/await/run", json=held("direct")))
        await scene.saw("start head 1", "start once 1", "start steps 1", "start direct 1")
        direct_id = (await app.runtime.store.database.read(select(tables.jobs).where(tables.jobs.c.origin == "run")))[0]
        server.kill()
        killed_at = time.time()
        with pytest.raises(httpx.TransportError):
            await run

        scene.release("head-2", "steps-2")
        server.start()  # under the same host name
        for lost in (await ended(app, once), await ended(app, direct_id)):
            assert (lost.state, lost.error.code, outcomes(lost)) == ("failed", "worker_lost", ["lost"])
            assert lost.finished_at.timestamp() - killed_at < 4 * LEASE
        for again in (await ended(app, head), await ended(app, steps)):
            assert (again.output, outcomes(again)) == (2, ["lost", "succeeded"])
        await ended(app, following)
        await scene.saw("on_end once failed")
    assert scene.events.index("end head 2") < scene.events.index("start next 1")
    assert scene.events.count("first steps") == 1


async def test_a_worker_that_is_killed_while_it_recovers_another_strands_nothing(scene, postgres_url):
    worker = await scene.process("worker", postgres_url, lease=LEASE)
    async with scene.observer(postgres_url) as app:
        jobs = await app.enqueue_many("await", [held("a", "s"), held("b"), {"name": "c", "subject": "s"}])
    await scene.saw("start a 1", "start b 1")
    worker.kill()
    scene.release("a-2", "b-2")

    # The recovery ends the lease, and then cannot free the jobs while their rows are locked.
    ended_lease = "SELECT 1 FROM shunter_queue WHERE worker NOT IN (SELECT id FROM shunter_workers)"
    async with connected(postgres_url) as locker, connected(postgres_url) as watcher, locker.transaction():
        await locker.execute("SELECT FROM shunter_queue WHERE worker IS NOT NULL FOR UPDATE")
        worker.start()
        await eventually(lambda: watcher.fetchval(ended_lease), 60)
        worker.kill()
    async with scene.app(postgres_url).running() as app:
        assert [outcomes(await ended(app, job)) for job in jobs] == [["lost", "succeeded"]] * 2 + [["succeeded"]]


async def test_a_job_that_lasts_three_leases_runs_once_whether_it_awaits_blocks_or_takes_every_connection(
    scene, database_url
):
    scene.spawn("worker", database_url, "--train=hog", lease=LEASE)
    worker = await scene.process("worker", database_url, "--train=await", "--train=block", lease=LEASE)
    async with scene.observer(database_url, lease=LEASE) as app:
        jobs = []
        for train in ("await", "hog", "block"):
            jobs.append(await app.enqueue(train, held(train)))
            await scene.saw(f"start {train} 1")
        await asyncio.sleep(3 * LEASE)
        assert await asyncio.to_thread(worker.probe, "/healthz") == 200
        scene.release("await-1", "hog-1", "block-1")
        assert [outcomes(await ended(app, job)) for job in jobs] == [["succeeded"]] * 3
    assert "The event loop has been blocked" in worker.log and "Trains on it: block." in worker.log


async def test_a_blocked_event_loop_fails_healthz_once_the_timeout_of_its_job_has_passed(scene, sqlite_url):
    worker = await scene.process("worker", sqlite_url)
    async with scene.observer(sqlite_url) as app:
        job = await app.enqueue("block.briefly", held("job"))
        await scene.saw("start job 1")
        await probe_turns(worker, "/healthz", 503)
        assert time.time() - (await app.job(job.id)).started_at.timestamp() >= 6
        assert "shunter_worker_slots" in await asyncio.to_thread(worker.metrics)
        scene.release("job-1")
        assert (await ended(app, job)).error.code == "train_timeout"
        await probe_turns(worker, "/healthz", 200)


async def test_the_late_result_of_a_frozen_worker_counts_for_nothing(scene, database_url):
    frozen = await scene.process("worker", database_url, lease=LEASE)
    async with scene.observer(database_url, lease=LEASE) as app:
        first, late = await app.enqueue("await", held("first")), await app.enqueue("thread", held("late"))
        await scene.saw("start first 1", "start late 1")
        await freeze_between_writes(frozen, database_url)
        scene.release("first-1", "late-1", "late-2")
        async with scene.app(database_url).running():
            await scene.saw("start first 2")
            assert (await ended(app, late)).output == 2
            frozen.signal(signal.SIGCONT)
            await scene.saw("end first 1", "end late 1")
            await eventually(lambda: 'shunter_worker_slots{state="busy"} 0.0' in frozen.metrics())

            assert outcomes(await app.job(first.id)) == ["lost", "running"]
            scene.release("first-2")
            assert [(await ended(app, job)).output for job in (first, late)] == [2, 2]
        assert (await ended(app, await app.enqueue("plain"))).state == "succeeded", "it has taken a new lease"


async def test_a_frozen_worker_that_wakes_with_a_job_of_a_lost_subject_exits(scene, database_url):
    frozen = await scene.process("worker", database_url, lease=LEASE)
    async with scene.observer(database_url, lease=LEASE) as app:
        job = await app.enqueue("thread", held("job", "s"))
        await scene.saw("start job 1")
        await freeze_between_writes(frozen, database_url)
        await job_once(app, job, lambda job: outcomes(job) == ["lost"])
        frozen.signal(signal.SIGCONT)
        assert await exit_code(frozen) in (1, 70), "the hard exit and the lease's thread race"


async def freeze_between_writes(process, url):
    """On SQLite, a process that is frozen with the write lock stops every other."""
    if not url.startswith("sqlite"):
        return process.signal(signal.SIGSTOP)
    async with aiosqlite.connect(url.removeprefix("sqlite:///"), timeout=30) as database:
        await database.execute("BEGIN EXCLUSIVE")
        process.signal(signal.SIGSTOP)
        await asyncio.to_thread(os.waitpid, process.popen.pid, os.WUNTRACED)
    return None
