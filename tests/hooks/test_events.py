"""A hook's session behaves towards SQLAlchemy's listeners, defaults and options as any session does."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar

import pytest
from sqlalchemy import Column, Text, TypeDecorator, event, text
from sqlalchemy.orm import Session
from sqlmodel import Field, select

from shunter import Refused
from shunter.errors import EnqueueRefused, HookFailed, QueueHookTimeout
from tests.support.hooks import (
    Note,
    Table,
    add_note,
    do_nothing,
    flush_note,
    forever,
    hook_of,
    jobs,
    logged,
    notes,
    nothing_is_left,
    train,
)
from tests.support.waiting import eventually

tenant = ContextVar("tenant", default="nobody")
postgres_only = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


class WithTenant(TypeDecorator):
    impl, cache_ok = Text, True

    def process_bind_param(self, value, dialect):
        return tenant.get()


class Defaulted(Table, table=True):
    text: str = Field(primary_key=True)
    tenant: str | None = Field(None, sa_column=Column(Text, default=lambda: tenant.get()))


class Typed(Table, table=True):
    text: str = Field(primary_key=True)
    tenant: str = Field("", sa_type=WithTenant)


class Stamped(Table, table=True):
    text: str = Field(primary_key=True)
    tenant: str = ""


@event.listens_for(Stamped, "before_insert")
def stamp(mapper, connection, row):
    row.tenant = tenant.get()


def watch(session, seen):
    for name in ("before_commit", "after_flush", "after_commit", "after_rollback"):
        event.listen(session.sync_session, name, lambda *_, name=name: seen.append(name))
    event.listen(session.sync_session, "after_transaction_end", lambda _, ended: ended.parent or seen.append("end"))


@pytest.mark.parametrize("model", [Defaulted, Typed, Stamped])
async def test_defaults_types_and_listeners_see_their_own_hooks_context_variables(app, model):
    @hook_of(app, "hooked")
    async def _(input, ctx):
        tenant.set(input.text)
        if input.text == "0":
            await ctx.session.get(Note, 1)
        ctx.session.add(model(text=input.text))

    async with app.running(worker=False):
        await asyncio.gather(*(app.enqueue("hooked", {"text": str(n)}) for n in range(5)))
        rows = await app.runtime.store.database.read(select(model.text, model.tenant))
    assert sorted(map(tuple, rows)) == [(str(n), str(n)) for n in range(5)]


async def test_commit_events_fire_once_and_in_order_however_the_session_was_used(app):
    uses, seen = {"none": do_nothing, "add": add_note, "flush": flush_note}, []

    @hook_of(app, "hooked")
    async def _(input, ctx):
        watch(ctx.session, seen)
        await uses[input.text](input, ctx)

    async with app.running(worker=False):
        for use, before in {
            "none": ["before_commit"],
            "add": ["before_commit", "after_flush"],
            "flush": ["after_flush", "before_commit"],
        }.items():
            await app.enqueue("hooked", {"text": use})
            assert seen == [*before, "after_commit", "end"]
            seen.clear()
        async with app.session() as session:
            watch(session, seen)
            session.add(Note(text="own"))
        assert seen == ["before_commit", "after_flush", "after_commit", "end"]
        assert (len(await jobs(app)), await notes(app)) == (3, ["add", "flush", "own"])


async def test_a_listener_on_every_session_hears_each_hook_once_and_after_its_commit(app):
    train(app, "hooked", hook=add_note)
    heard = []

    def after_commit(session):
        heard.append((tenant.get(), asyncio.create_task(app.enqueue("plain")), asyncio.create_task(notes(app))))

    async def enqueue(name):
        tenant.set(name)
        await app.enqueue("hooked", {"text": name})

    async with app.running(worker=False):
        event.listen(Session, "after_commit", after_commit)
        try:
            await asyncio.gather(*map(enqueue, "abc"))
        finally:
            event.remove(Session, "after_commit", after_commit)
        assert sorted(name for name, *_ in heard) == ["a", "b", "c"]
        for name, follow_up, visible in heard:
            assert name in await visible and (await follow_up).state == "queued"


async def test_rollback_events_fire_once_when_a_hook_refuses_writes_a_bad_row_or_runs_out_of_time(make_app):
    app, seen = make_app(max_queue_hook_duration=0.5), []

    @hook_of(app, "hooked")
    async def _(input, ctx):
        watch(ctx.session, seen)
        await add_note(input, ctx)
        if input.text == "refuse":
            raise Refused("No.")
        if input.text == "hang":
            await ctx.session.flush()
            await forever()
        await add_note(input, ctx)

    async with app.running(worker=False):
        for how, error in {"refuse": EnqueueRefused, "twice": HookFailed, "hang": QueueHookTimeout}.items():
            with pytest.raises(error):
                await app.enqueue("hooked", {"text": how})
            await eventually(lambda: "end" in seen)
            assert [name for name in seen if name in ("after_rollback", "after_commit")] == ["after_rollback"]
            seen.clear()
        with suppress(ValueError):
            async with app.session() as session:
                watch(session, seen)
                session.add(Note(text="own"))
                await session.flush()
                raise ValueError
        assert seen == ["after_flush", "after_rollback", "end"]
        await nothing_is_left(app)


async def test_before_commit_can_add_rows_or_refuse_and_after_commit_cannot_undo_the_job(app, caplog):
    def audit(session):
        if (written := next(iter(session.new)).text) == "bad":
            raise Refused("No.")
        session.add(Note(text=f"audit of {written}"))

    @hook_of(app, "hooked")
    async def _(input, ctx):
        event.listen(ctx.session.sync_session, "before_commit", audit)
        event.listen(ctx.session.sync_session, "after_commit", lambda _: 1 / 0)
        await add_note(input, ctx)

    async with app.running(worker=False):
        with pytest.raises(EnqueueRefused):
            await app.enqueue("hooked", {"text": "bad"})
        await app.enqueue("hooked", {"text": "a"})
        assert (len(await jobs(app)), await notes(app)) == (1, ["a", "audit of a"])
    assert [type(error) for error in logged(caplog)] == [ZeroDivisionError]


@postgres_only
@pytest.mark.parametrize("how", ["map", "SET", "SET LOCAL"])
async def test_a_hook_that_picks_a_schema_disturbs_neither_shunter_nor_the_next_hook(make_app, how):
    app = make_app(hook_pool_size=1)

    @hook_of(app, "hooked")
    async def _(input, ctx):
        if input.text == "elsewhere" and how == "map":
            await ctx.session.connection(execution_options={"schema_translate_map": {None: "other"}})
        elif input.text == "elsewhere":
            await ctx.session.exec(text(f"{how} search_path = other"))
        await flush_note(input, ctx)
        await ctx.enqueue("plain", idempotency_key=str(ctx.job_id))

    async with app.running(worker=False):
        database = app.runtime.store.database
        await database.write(text("CREATE SCHEMA other"))
        await database.write(text("CREATE TABLE other.note (LIKE note INCLUDING ALL)"))
        await app.enqueue("hooked", {"text": "before"})
        elsewhere = await app.enqueue("hooked", {"text": "elsewhere"})
        await app.enqueue("hooked", {"text": "next"})
        await database.write(text("DELETE FROM other.note"))
        await app.cancel(elsewhere.id)
        await app.requeue(elsewhere.id)
        assert await notes(app) == ["before", "next"]
        assert [row.text for row in await database.read(text("SELECT text FROM other.note"))] == ["elsewhere"]
        assert len(await jobs(app)) == 8


async def test_options_and_listeners_on_a_hooks_connection_end_with_that_hook(make_app):
    app, options, statements = make_app(hook_pool_size=1), [], []

    @hook_of(app, "hooked")
    async def _(input, ctx):
        connection = (await ctx.session.connection()).sync_connection
        options.append(dict(connection.get_execution_options()))
        if input.text == "first":
            connection.execution_options(schema_translate_map={None: "other"})
            event.listen(connection, "before_execute", lambda *call: statements.append(call))
            await ctx.enqueue("plain", idempotency_key="k")
        else:
            await flush_note(input, ctx)

    async with app.running(worker=False):
        await app.enqueue("hooked", {"text": "first"})
        await app.enqueue("hooked", {"text": "second"})
        assert (await notes(app), statements) == (["second"], [])
    assert options[0] == options[1]
