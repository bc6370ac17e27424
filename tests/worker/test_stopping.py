"""Timeouts and cancels."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from shunter import RunContext, SyncRunContext
from shunter.errors import InvalidState, JobCancelled, TrainTimeout
from shunter.execution import run
from tests.support.waiting import eventually, wait_for
from tests.worker.support import Keyed, Note, ended, for_ever, job_once, outcomes, running, settle


async def test_a_timeout_stops_the_attempt_and_counts_as_a_failure(app):
    stopped = []

    @app.train("hang", timeout=0.05, retries=1, backoff=0)
    async def hang(ctx: RunContext) -> None:
        try:
            await for_ever()
        finally:
            stopped.append(ctx.cancelled)

    async with app.running():
        job = await ended(app, await app.enqueue("hang"))
        with pytest.raises(TrainTimeout):
            await app.run("hang")
    assert (job.error.code, outcomes(job), stopped) == ("train_timeout", ["failed", "failed"], [True] * 3)


async def test_a_train_that_swallows_its_timeout_still_fails(app):
    @app.train("stubborn", timeout=0.05)
    async def stubborn() -> str:
        try:
            await for_ever()
        except asyncio.CancelledError:
            return "half done"

    async with app.running():
        job = await ended(app, await app.enqueue("stubborn"))
    assert (job.error.code, job.output) == ("train_timeout", None)


async def test_a_train_that_swallows_a_cancellation_and_goes_on_is_cancelled_again(app, monkeypatch):
    monkeypatch.setattr(run, "CANCEL_AGAIN_AFTER", 0.05)

    @app.train("deaf", timeout=0.05)
    async def deaf() -> None:
        with suppress(asyncio.CancelledError):
            await for_ever()
        await for_ever()

    async with app.running():
        assert (await ended(app, await app.enqueue("deaf"))).error.code == "train_timeout"


@pytest.mark.parametrize("wake_ups", ["arrive", "are lost"])
async def test_a_cancel_reaches_a_job_on_another_replica_and_is_not_retried(make_app, wake_ups, monkeypatch):
    api, worker = make_app(), make_app()
    for app in (api, worker):
        app.train("hang", retries=3, backoff=0)(for_ever)
    async with api.running(worker=False), worker.running():
        await running(api, accepted := await api.enqueue("hang"))
        if wake_ups == "are lost":
            monkeypatch.setattr(api.runtime.store.notifier, "notify_others", lambda signal: None)
        await api.cancel(accepted.id)
        job = await ended(api, accepted)
        assert (job.state, outcomes(job)) == ("cancelled", ["cancelled"])
        assert (await api.cancel(accepted.id)).state == "cancelled"


async def test_a_cancelled_direct_run_tells_its_caller(app):
    ids = []

    @app.train("hang")
    async def hang(ctx: RunContext) -> None:
        ids.append(ctx.job_id)
        await for_ever()

    async with app.running(worker=False):
        run = asyncio.create_task(app.run("hang"))
        await app.cancel((await eventually(lambda: ids))[0])
        with pytest.raises(JobCancelled):
            await run


async def test_a_job_that_has_succeeded_cannot_be_cancelled(app):
    @app.train("note")
    async def note() -> None: ...

    async with app.running():
        job = await ended(app, await app.enqueue("note"))
        with pytest.raises(InvalidState, match="already succeeded"):
            await app.cancel(job.id)


async def test_a_cancelled_thread_sees_it_and_keeps_its_slot_until_it_returns(make_app):
    app, noticed, finish = make_app(worker_concurrency=1), threading.Event(), threading.Event()

    @app.train("thread")
    def thread(input: Note, ctx: SyncRunContext) -> None:
        if input.text == "slow":
            wait_for(lambda: ctx.cancelled)
            noticed.set()
            finish.wait(30)

    async with app.running():
        slow, following = await app.enqueue_many("thread", [Note(text="slow"), Note()])
        await running(app, slow)
        await app.cancel(slow.id)
        await eventually(noticed.is_set)
        assert not await app.runtime.worker.until_idle(0.1)
        job = await app.job(slow.id)
        assert (job.state, job.cancel_requested, (await app.job(following.id)).state) == ("running", True, "queued")
        finish.set()
        assert [(await ended(app, one)).state for one in (slow, following)] == ["cancelled", "succeeded"]


async def test_neither_the_retry_nor_the_successor_starts_beside_a_thread_that_outlives_its_timeout(make_app):
    first, second, events, finish = make_app(), make_app(), [], threading.Event()

    class Slow(Keyed):
        def run(self, input: Note, ctx: SyncRunContext) -> None:
            events.append(f"start {input.text}")
            if (input.text, ctx.attempt) == ("head", 1):
                wait_for(lambda: ctx.cancelled)
                events.append("timed out")
                finish.wait(30)
            events.append(f"end {input.text}")

    for app in (first, second):
        app.train("slow", timeout=0.5, retries=9, backoff=0)(Slow)
    async with first.running():
        head, successor = await first.enqueue_many("slow", [Note(text=text, subject="s") for text in ("head", "next")])
        await eventually(lambda: "timed out" in events)
        async with second.running():
            await settle(second)
            assert (await second.job(successor.id)).waiting_on == head.id
            finish.set()
            await ended(second, successor)
    events.remove("timed out")
    order = [event.removeprefix("start ") for event in events[::2]]  # on a slow machine, more attempts time out
    assert events == [f"{step} {name}" for name in order for step in ("start", "end")]
    assert (order[:2], order[-1], order) == (["head", "head"], "next", sorted(order))


async def test_a_timeout_reaches_a_train_that_blocks_the_event_loop(app):
    @app.train("spin", timeout=0.05)
    async def spin(ctx: RunContext) -> None:
        deadline = time.monotonic() + 20
        while not ctx.cancelled and time.monotonic() < deadline:
            time.sleep(0.01)
        noticed.append(ctx.cancelled)

    noticed = []
    async with app.running():
        job = await job_once(app, await app.enqueue("spin"), lambda job: job.state.ended)
    assert (job.error.code, noticed) == ("train_timeout", [True])
