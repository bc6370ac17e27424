"""A running app can be called from any thread and any event loop of its process."""

import asyncio
import multiprocessing
import threading

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, select

from shunter import trusted
from shunter.errors import Forbidden, TrainNotFound, Unavailable
from tests.support.manual import imported
from tests.worker.support import Keyed, Note, ended, for_ever, running

numbers = Table("numbers", MetaData(), Column("n", Integer))


def on_another_loop(work):
    return asyncio.to_thread(asyncio.run, work)


@pytest.fixture
def app(app):
    @app.train("echo")
    async def echo(input: Note) -> str:
        return input.text

    @app.train("wait")
    async def wait() -> None:
        await for_ever()

    return app


async def test_a_thread_train_calls_the_app_with_asyncio_run(app):
    @app.train("parent")
    def parent() -> str:
        child = asyncio.run(app.enqueue("echo", {"text": "child"}))
        return asyncio.run(app.job(child.id, wait=20)).output

    async with app.running():
        assert (await ended(app, await app.enqueue("parent"))).output == "child"


async def test_every_call_works_from_another_loop(app):
    app.train("fail")(lambda: 1 / 0)
    app.train("guarded", roles="crm")(lambda: "in")
    app.schedule("daily", "echo", {"text": "scheduled"}, every=86_400)

    @app.train("loop")
    async def which_loop() -> int:
        return id(asyncio.get_running_loop())

    async def calls(apps_loop):
        assert await app.run("echo", {"text": "a"}) == "a"
        assert await app.bus.run("loop") == id(apps_loop)
        assert await app.prepare("echo", {"text": "b"}) == Note(text="b")
        with trusted("a test"):
            assert await app.run("guarded") == "in"
            assert (await ended(app, await app.run_now("echo", {"text": "c"}))).output == "c"
        assert (await ended(app, await app.trigger("daily"))).output == "scheduled"
        await app.pause("echo")
        kept, cancelled = await app.enqueue_many("echo", [{}, {}])
        assert (await app.cancel(cancelled.id)).state == "cancelled"
        await app.resume("echo")
        assert (await ended(app, kept)).state == "succeeded"
        requeued = await app.requeue((await ended(app, await app.enqueue("fail"))).id)
        assert (await app.acknowledge((await ended(app, requeued)).id)).id == requeued.id
        with pytest.raises(TrainNotFound):
            await app.enqueue("nothing")
        with pytest.raises(Forbidden):
            await app.enqueue("guarded")

    async with app.running():
        await on_another_loop(calls(asyncio.get_running_loop()))


async def test_a_session_works_from_another_loop(app):
    async def use_sessions():
        await app.create_tables(numbers.metadata)
        async with app.session() as session:
            await session.exec(numbers.insert().values(n=1))
            with pytest.raises(KeyError):
                async with session.begin_nested():
                    await session.exec(numbers.insert().values(n=2))
                    raise KeyError
        with pytest.raises(KeyError):
            async with app.session() as session:
                await session.exec(numbers.insert().values(n=3))
                raise KeyError
        await app.enqueue("echo")
        async with app.session() as session:
            return [row.n async for row in await session.stream(select(numbers))]

    async with app.running():
        assert await on_another_loop(use_sessions()) == [1]


async def test_an_enqueue_from_a_hooks_thread_commits_with_the_hooks_job(app):
    children = []

    @app.train("hooked")
    class Hooked(Keyed):
        async def on_queue(self, input, ctx):
            children.append(await asyncio.to_thread(lambda: asyncio.run(app.enqueue("echo"))))

        async def run(self, input: Note) -> None: ...

    async with app.running():
        parent = await app.enqueue("hooked")
        assert (await ended(app, children[0])).parent_id == parent.id


async def test_a_call_from_another_loop_is_answered_when_the_app_stops(app):
    asked = threading.Event()

    async def wait_for_the_job(accepted):
        waiting = asyncio.create_task(app.job(accepted.id, wait=60))
        await running(app, accepted)
        asked.set()
        try:
            return (await waiting).state
        except Unavailable:
            return "unavailable"

    async with app.running():
        answer = asyncio.create_task(on_another_loop(wait_for_the_job(await app.enqueue("wait"))))
        await asyncio.to_thread(asked.wait, 20)
    assert await asyncio.wait_for(answer, 10) in ("running", "unavailable")


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
async def test_a_call_after_a_fork_says_why_it_cannot_work(app):
    forking = multiprocessing.get_context("fork")
    answers = forking.SimpleQueue()

    def child():
        try:
            answers.put(str(asyncio.run(app.enqueue("echo"))))
        except Exception as error:
            answers.put(str(error))

    @app.train("forks")
    def forks() -> str:
        process = forking.Process(target=child)
        process.start()
        process.join()
        return answers.get()

    async with app.running():
        assert "was forked from the one where the app runs" in await app.run("forks")


async def test_the_manuals_thread_train_works(monkeypatch, sqlite_url):
    monkeypatch.setenv("SHUNTER_DATABASE_URL", sqlite_url)
    async with imported("docs/python.md", monkeypatch).app.running() as app:
        assert await app.run("report.order") == "built"
