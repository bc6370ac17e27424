"""Calls on a run's `ctx` that would otherwise hang, or write after the job has ended."""

import asyncio
import multiprocessing

import pytest
from sqlalchemy import text

from shunter import App, Inject, NoInput, RunContext, Settings, SyncRunContext, Train
from shunter.execution.failure import failure_of
from tests.worker.support import ended


class Query:
    """Queries through a session that stays open until the run ends."""

    def __init__(self, session):
        self._session, self._loop = session, asyncio.get_running_loop()

    async def now(self):
        await self._session.exec(text("select 1"))

    def blocking(self):
        asyncio.run_coroutine_threadsafe(self.now(), self._loop).result()


def with_session(app):
    async def open_session():
        async with app.session() as session:
            yield Query(session)

    app.services.register_factory(Query, open_session)
    return app


@pytest.mark.parametrize("kind", ["async", "thread"])
@pytest.mark.parametrize("queried", ["before", "inside"])
async def test_a_junction_beside_an_open_session_works_or_says_why_sqlite_cannot(app, database_url, kind, queried):
    async def on_the_loop(ctx: RunContext, query: Inject[Query]) -> None:
        if queried == "before":
            await query.now()
        await ctx.junction("step", query.now)

    def on_a_thread(ctx: SyncRunContext, query: Inject[Query]) -> None:
        if queried == "before":
            query.blocking()
        ctx.junction("step", query.blocking)

    with_session(app).train("queries")(on_the_loop if kind == "async" else on_a_thread)
    async with app.running():
        job = await ended(app, await app.enqueue("queries"))
    if database_url.startswith("sqlite"):
        assert "SQLite has only one writer" in job.error.message
    else:
        assert job.state == "succeeded"


async def test_a_plain_defs_activate_does_not_wait_for_its_own_session(sqlite_url):
    app = with_session(App(Settings(database_url=sqlite_url)))

    @app.train("activates")
    def activates(ctx: SyncRunContext, query: Inject[Query]) -> None:
        query.blocking()
        ctx.activate("any")

    async with app.running():
        assert "only one writer" in (await ended(app, await app.enqueue("activates"))).error.message


async def test_a_job_ends_only_after_an_enqueue_that_its_leaked_task_had_begun(app):
    in_hook, release, tasks = asyncio.Event(), asyncio.Event(), []

    @app.train("child")
    class Child(Train[NoInput, None]):
        async def on_queue(self, input, ctx):
            in_hook.set()
            await release.wait()

        async def run(self) -> None: ...

    @app.train("hasty")
    async def hasty(ctx: RunContext) -> None:
        tasks.append(asyncio.create_task(ctx.enqueue("child")))
        await in_hook.wait()

    async with app.running():
        job = await app.enqueue("hasty")
        await in_hook.wait()
        assert (await app.job(job.id, wait=0.2)).state == "running"
        release.set()
        assert (await ended(app, job)).state == "succeeded"
        assert tasks[0].done()


async def test_a_plain_defs_ctx_says_why_it_cannot_be_used_in_a_fork_or_on_the_loop():
    app, loop = App(), asyncio.get_running_loop()

    @app.train("strays")
    def strays(ctx: SyncRunContext) -> list[str]:
        def refusal():
            with pytest.raises(RuntimeError) as raised:
                ctx.junction("step", int)
            return str(raised.value)

        async def on_the_loop():
            return refusal()

        fork = multiprocessing.get_context("fork")
        answers = fork.SimpleQueue()
        child = fork.Process(target=lambda: answers.put(refusal()))
        child.start()
        child.join()
        return [answers.get(), asyncio.run_coroutine_threadsafe(on_the_loop(), loop).result()]

    forked, looped = await app.bus.run(strays)
    assert "forked process" in forked
    assert "event loop" in looped


def test_huge_exception_texts_and_notes_are_cut():
    huge, errors = "line\n" * 4_000_000, [KeyError(1), ValueError("short")]
    errors[1].add_note(huge)
    try:
        raise ExceptionGroup("several", errors) from OSError(huge)
    except ExceptionGroup as group:
        failure = failure_of(group)
    assert len(failure.traceback) < 40_000
    assert failure.traceback.startswith("OSError: line")
    assert len(failure_of(OSError(huge)).text) < 40_000
