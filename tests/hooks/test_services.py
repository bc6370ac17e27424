"""How a train is built, its services and their clean-up, and the app's callbacks."""

import asyncio
from contextlib import nullcontext

import pytest
from sqlmodel.ext.asyncio.session import AsyncSession

from shunter import App, Inject, Refused, Train
from shunter.errors import ConfigurationError, EnqueueRefused, HookFailed
from tests.support.hooks import Ask, Gate, Note, drain, ended, jobs, logged, notes, nothing_is_left, run_of


class Connection:
    pass


class Crm:
    def __init__(self, connection: Inject[Connection]):
        self.connection = connection


def with_services(app):
    """Gives the list in which each connection's opening and closing is noted."""
    events = []

    async def connect():
        events.append("open")
        try:
            yield Connection()
        finally:
            events.append("close")

    app.services.register_factory(Connection, connect)
    app.services.register_factory(Crm, Crm)
    return events


async def test_an_enqueue_builds_the_train_once_and_the_run_builds_another(app):
    events, instances, ids = with_services(app), [], []

    @app.train("hooked")
    class _(Train[Ask, None]):
        crm: Inject[Crm]
        connection: Inject[Connection]

        def note(self, event):
            assert self.crm.connection is self.connection
            events.append(event)
            instances.append(self)

        @property
        def defer_queue_promotion(self):
            return self.note("flag")

        def queue_subject_key(self, input):
            return self.note("key")

        async def on_queue(self, input, ctx):
            self.note("hook")
            ids.append(ctx.job_id)

        async def run(self, input, ctx):
            self.note("run")
            ids.append(ctx.job_id)

    async with app.running(worker=False):
        accepted = await app.enqueue("hooked")
        assert events == ["open", "key", "flag", "hook", "close"]
        await drain(app)
    assert events[5:] == ["open", "run", "close"]
    assert ids == [accepted.id] * 2
    assert [instance is instances[0] for instance in instances] == [True, True, True, False]
    assert instances[0].crm is not instances[3].crm


async def test_a_train_with_neither_hook_nor_key_is_built_only_to_run(app):
    events = with_services(app)

    @app.train("class")
    class _(Train[Ask, None]):
        crm: Inject[Crm]

        async def run(self, input):
            raise ValueError

    @app.train("function")
    def _(input: Ask, crm: Inject[Crm]) -> bool:
        return isinstance(crm.connection, Connection)

    async with app.running(worker=False):
        await app.enqueue("class")
        await app.enqueue_many("function", [{}])
        assert events == []
        await drain(app)
        assert [(job.state, job.output) for job in await jobs(app)] == [("failed", None), ("succeeded", True)]
    assert sorted(events) == ["close", "close", "open", "open"]


async def test_services_are_closed_when_a_hook_refuses_or_loses_its_caller(app):
    events, gate = with_services(app), Gate()

    @app.train("hooked")
    class _(Train[Ask, None]):
        crm: Inject[Crm]

        async def on_queue(self, input, ctx):
            if input.text:
                raise Refused("No.")
            await gate(input, ctx)

        async def run(self, input): ...

    async with app.running(worker=False):
        with pytest.raises(EnqueueRefused):
            await app.enqueue("hooked", {"text": "refuse"})
        enqueue = asyncio.create_task(app.enqueue("hooked"))
        await gate.reached()
        enqueue.cancel()
        await asyncio.wait([enqueue])
    assert events == ["open", "close"] * 2


async def test_a_service_that_cannot_open_or_close_fails_the_enqueue(app, caplog):
    def fails_to_open():
        raise OSError("open")

    def fails_to_close():
        yield Connection()
        raise OSError("close")

    @app.train("keyed")
    class _(Train[Ask, None]):
        connection: Inject[Connection]

        def queue_subject_key(self, input): ...

        async def run(self, input): ...

    app.services.register_factory(Connection, fails_to_open)
    async with app.running(worker=False):
        with pytest.raises(HookFailed):
            await app.enqueue("keyed")
        await nothing_is_left(app)
        app.services.register_factory(Connection, fails_to_close)
        for enqueue in (app.enqueue("keyed"), app.enqueue_many("keyed", [{}])):
            with pytest.raises(HookFailed):
                await enqueue
        await nothing_is_left(app)
    assert [str(error) for error in logged(caplog)] == ["open", "close", "close"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_a_service_with_its_own_session_serves_a_run_and_cannot_deadlock_a_hook(app, caplog):
    app.services.register_factory(AsyncSession, app.session)

    @app.train("writer")
    class _(Train[Ask, None]):
        session: Inject[AsyncSession]

        async def on_queue(self, input, ctx):
            if input.text == "both":
                await ctx.session.get(Note, 1)
            self.session.add(Note(text=input.text))

        async def run(self, input):
            self.session.add(Note(text=input.text))
            await self.session.flush()

    async with app.running(worker=False):
        with pytest.raises(HookFailed):
            await app.enqueue("writer", {"text": "both"})
        assert "only one writer" in str(logged(caplog)[0])
        await app.enqueue("writer", {"text": "hook"})
        await app.run("writer", {"text": "run"})
        assert await notes(app) == ["hook", "run"]


async def test_a_factory_may_be_sync_async_a_generator_or_a_context_manager():
    async def awaited():
        return "async"

    def generated():
        yield "generator"

    services, shared = App().services, nullcontext("never entered")
    services.register_value("value", shared)
    factories = {"sync": lambda: "sync", "async": awaited, "generator": generated, "cm": lambda: nullcontext("cm")}
    for kind, factory in factories.items():
        services.register_factory(kind, factory)
    async with services.scope() as scope:
        assert [await scope.get(kind) for kind in factories] == list(factories)
        assert await scope.get("value") is shared


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_start_up_names_a_service_that_is_missing_or_needs_itself(app):
    @app.train("needy")
    async def _(crm: Inject[Crm]) -> None: ...

    def circular(crm: Inject[Crm]): ...

    app.services.register_factory(Crm, Crm)
    for message in ("needy injects Connection, which is not registered", "needs Crm itself"):
        with pytest.raises(ConfigurationError, match=message):
            async with app.running():
                pass
        assert not app.is_running
        app.services.register_factory(Connection, circular)


async def test_callbacks_run_before_the_first_job_and_after_the_last(make_app):
    first, second = make_app(), make_app()
    events = []

    @second.on_startup
    async def _():
        async with second.session() as session:
            session.add(Note(text="seed"))
        await asyncio.sleep(0.02)
        events.append("started")

    @second.on_shutdown
    async def _():
        events.append(await notes(second))

    second.on_shutdown(lambda: events.append("stopping"))
    for app in (first, second):

        @run_of(app, "job")
        async def _(input, ctx):
            events.append("job")

    async with first.running(worker=False):
        accepted = await first.enqueue("job")
        async with second.running():
            await ended(second, accepted)
    assert events == ["started", "job", "stopping", ["seed"]]
