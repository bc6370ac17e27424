"""`concurrency`, `rate` and pauses hold across replicas."""

import asyncio
from contextlib import AsyncExitStack

from sqlalchemy import select

from shunter import State
from shunter.store.tables import outcomes, queue
from tests.support.waiting import eventually


def declared(app, run=None, **limits):
    @app.train("limited", **limits)
    async def limited() -> None:
        if run:
            await run()

    @app.train("free")
    async def free() -> None: ...

    return app


async def three_replicas(stack, make_app, run=None, **limits):
    return [await stack.enter_async_context(declared(make_app(), run, **limits).running()) for _ in range(3)]


async def test_concurrency_is_reached_and_never_passed_on_three_workers(make_app):
    running, peaks = set(), []

    async def run():
        running.add(asyncio.current_task())
        peaks.append(len(running))
        await eventually(lambda: max(peaks) >= 4)
        await asyncio.sleep(0.002)
        running.remove(asyncio.current_task())

    async with AsyncExitStack() as stack:
        replicas = await three_replicas(stack, make_app, run, concurrency=4)
        await asyncio.gather(*(replica.enqueue("limited") for replica in replicas * 30))
        await eventually(lambda: len(peaks) == 90)
    assert max(peaks) == 4


async def test_no_window_has_more_starts_than_the_rate_on_three_workers(make_app):
    async with AsyncExitStack() as stack:
        replicas = await three_replicas(stack, make_app, rate=(5, 0.2))
        for job in await asyncio.gather(*(replica.enqueue("limited") for replica in replicas * 8)):
            await replicas[0].job(job.id, wait=20)
        starts = sorted(at for (at,) in await replicas[0].runtime.store.database.read(select(outcomes.c.started_at)))
    assert len(starts) == 24
    assert min(sixth - first for first, sixth in zip(starts, starts[5:], strict=False)) >= 0.2 - 1e-5


async def test_jobs_that_wait_on_a_limit_are_not_written_and_let_other_trains_by(app):
    async with declared(app, rate=(1, 3600)).running():
        first, *_ = await app.enqueue_many("limited", [{}] * 200, priority=31)
        await app.job(first.id, wait=20)
        waiting = await app.runtime.store.database.read(queue.select().order_by(queue.c.seq))
        assert (await app.job((await app.enqueue("free")).id, wait=20)).state == State.SUCCEEDED
        assert await app.runtime.store.database.read(queue.select().order_by(queue.c.seq)) == waiting
    assert len(waiting) == 199


async def test_a_pause_is_stored_and_a_resume_reaches_another_replica(make_app, served):
    async with served(declared(make_app(), concurrency=2), worker=False) as client:
        assert (await client("alice").post("/v1/trains/limited/pause")).status_code == 403
        assert (await client("operator").post("/v1/trains/limited/pause")).json() == {"name": "limited", "paused": True}
        held = (await client().post("/v1/trains/limited/enqueue")).headers["location"]
        async with declared(make_app(), concurrency=2).running() as worker:
            await worker.job((await worker.enqueue("free")).id, wait=20)
            assert (await client().get(held)).json()["state"] == "queued"
            _, limited = (await client().get("/v1/trains")).json()["items"]
            assert (limited["paused"], limited["concurrency"]) == (True, 2)
            assert 'shunter_train_paused{train="limited"} 1.0' in (await client("metrics").get("/metrics")).text
            await client("operator").post("/v1/trains/limited/resume")
            assert (await client().get(held, params={"wait": 20})).json()["state"] == "succeeded"
