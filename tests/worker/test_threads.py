"""Trains on threads, threads that trains start, and what one job may leave for the next."""

import asyncio
import contextvars
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shunter.execution.thread_pool import ThreadPool
from shunter.worker import watchdog
from tests.support.waiting import eventually
from tests.worker.support import Keyed, Note, ended


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


async def by_to_thread(fn):
    await asyncio.to_thread(fn)


async def by_own_executor(fn):
    await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(1), fn)


async def by_a_task_that_swallows_the_cancellation(fn):
    with suppress(asyncio.CancelledError):
        await asyncio.create_task(asyncio.to_thread(fn))


@pytest.mark.parametrize(
    ("start_thread", "stop", "limit"),
    [
        (by_to_thread, "timeout", "concurrency"),
        (by_to_thread, "cancel", "subject"),
        (by_own_executor, "timeout", "subject"),
        (by_a_task_that_swallows_the_cancellation, "cancel", "concurrency"),
    ],
)
async def test_a_thread_that_outlives_its_async_train_keeps_the_jobs_place(app, release, start_thread, stop, limit):
    events, options = [], {"concurrency": 1} if limit == "concurrency" else {}
    interrupted = asyncio.Event()

    def work():
        events.append("thread began")
        release.wait(20)
        events.append("thread ended")

    @app.train("work", timeout=0.2 if stop == "timeout" else 60, **options)
    class Work(Keyed):
        async def run(self, input: Note) -> None:
            if input.text == "second":
                return events.append("second ran")
            try:
                await start_thread(work)
            finally:
                interrupted.set()

    app.train("other")(lambda: None)
    subject = "one" if limit == "subject" else None
    async with app.running():
        first, second = await app.enqueue_many("work", [Note(text=t, subject=subject) for t in ("first", "second")])
        await eventually(lambda: events)
        if stop == "cancel":
            await app.cancel(first.id)
        await interrupted.wait()
        await ended(app, await app.enqueue("other"))  # so the worker has since looked for work
        assert (await app.job(first.id)).state == "running"
        release.set()
        await ended(app, second)
        assert (await app.job(first.id)).state == ("cancelled" if stop == "cancel" else "failed")
    assert events == ["thread began", "thread ended", "second ran"]


async def test_a_train_that_returns_is_not_held_by_a_thread_that_it_left_running(app, release):
    @app.train("leaves")
    async def leaves() -> None:
        asyncio.get_running_loop().run_in_executor(None, release.wait, 20)

    async with app.running():
        assert (await app.job((await app.enqueue("leaves")).id, wait=10)).state == "succeeded"
    release.set()  # the event loop waits for its threads when it closes, which is before the fixture ends


async def test_no_job_sees_the_context_variables_or_thread_locals_of_an_earlier_one(app):
    tenant, local = contextvars.ContextVar("tenant", default=None), threading.local()

    @app.train("plain")
    def plain(input: Note) -> list:
        found = [tenant.get(), getattr(local, "tenant", None)]
        tenant.set(input.text)
        local.tenant = input.text
        return found

    @app.train("async")
    async def on_the_loop(input: Note) -> list:
        found = [tenant.get(), None]
        tenant.set(input.text)
        return found

    async with app.running():
        for train in ("plain", "async"):
            for accepted in await app.enqueue_many(train, [Note(text=str(n)) for n in range(20)]):
                assert (await ended(app, accepted)).output == [None, None]


async def test_a_worker_is_unhealthy_only_while_every_slot_is_stuck_past_its_timeout(make_app, release, monkeypatch):
    monkeypatch.setattr(watchdog, "_TIME_TO_STOP", 0)
    app = make_app(worker_concurrency=2)
    timed_out = []

    @app.train("stuck", timeout=0.05)
    def stuck(ctx) -> None:
        while not ctx.cancelled:
            time.sleep(0.01)
        timed_out.append(ctx.job_id)
        release.wait(20)

    async with app.running():
        await app.enqueue("stuck")
        await eventually(lambda: timed_out)
        assert app.runtime.healthy
        await app.enqueue("stuck")
        await eventually(lambda: not app.runtime.healthy)
        release.set()
        await eventually(lambda: app.runtime.healthy)


async def test_no_call_waits_behind_blocked_ones():
    pool, everyone = ThreadPool(), threading.Barrier(50)
    assert sorted(await asyncio.gather(*(pool.run(lambda: everyone.wait(20)) for _ in range(50)))) == [*range(50)]


@pytest.mark.parametrize("seed", range(3))
async def test_every_call_of_a_random_mix_gets_its_own_result(seed):
    pool, dice, local = ThreadPool(), random.Random(seed), threading.local()
    actions = [lambda: None, lambda: time.sleep(0.001), lambda: setattr(local, "used", True)]

    async def call(number, action):
        await asyncio.sleep(dice.random() / 50)
        if dice.random() < 0.1:
            pool.end_idle_threads()
        return await pool.run(lambda: action() or number)

    async with asyncio.timeout(20):
        assert await asyncio.gather(*(call(n, dice.choice(actions)) for n in range(500))) == [*range(500)]


async def test_a_call_fails_when_the_system_has_no_thread_to_give(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool = ThreadPool()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="can't start"):
        patch.setattr(threading.Thread, "start", refuse)
        await pool.run(int)
    assert await pool.run(int) == 0
