"""Small trains, a table for their hooks to write, and ways to see what an enqueue left behind."""

import asyncio
from uuid import UUID

from pydantic import BaseModel
from sqlalchemy import MetaData, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel, select

from shunter import Principal, Train
from shunter.testing import Sandbox
from tests.support.waiting import eventually

ALICE, BOB = Principal("api_key:alice"), Principal("api_key:bob")
CRM, OPERATOR = Principal("api_key:crm", ["crm"]), Principal("api_key:operator", ["operator"])

metadata = MetaData()


class Table(SQLModel, registry=registry(metadata=metadata)):
    pass


class Note(Table, table=True):
    id: int | None = Field(None, primary_key=True)
    text: str = Field(unique=True)
    job_id: UUID | None = None


class Ask(BaseModel):
    text: str = ""
    subject: str | None = None


def equipped(make_app):
    """Like `make_app`, with the table, the train `plain`, and `app.ran`, which lists the text of every run."""

    def make(**settings):
        app = make_app(**{"database_timeout": 30, **settings})
        app.ran = []
        app.on_startup(lambda: app.create_tables(metadata))
        train(app, "plain")
        return app

    return make


def train(app, name, *, hook=None, work=None, keyed=False, defer=False, **options):
    """Register a train that returns its text. `hook(input, ctx)` is its on_queue; its run awaits `work(input, ctx)`."""

    async def run(self, input: Ask, ctx) -> str:
        app.ran.append(input.text)
        if work:
            await work(input, ctx)
        return input.text

    async def on_queue(self, input, ctx):
        await hook(input, ctx)

    members = {"run": run, "defer_queue_promotion": defer}
    if hook:
        members["on_queue"] = on_queue
    if keyed:
        members["queue_subject_key"] = lambda self, input: input.subject
    return app.train(name, **options)(type("Example", (Train,), members))


def hook_of(app, name, **options):
    return lambda hook: train(app, name, hook=hook, **options)


def run_of(app, name, **options):
    return lambda work: train(app, name, work=work, **options)


async def add_note(input, ctx):
    ctx.session.add(Note(text=input.text, job_id=ctx.job_id))


async def flush_note(input, ctx):
    await add_note(input, ctx)
    await ctx.session.flush()


async def do_nothing(*_):
    pass


async def forever(*_):
    await asyncio.Event().wait()


class Gate:
    """A hook or a run that stops until the test lets it go on."""

    def __init__(self):
        self.arrived = []  # job ids
        self.waiting = 0
        self._open = asyncio.Event()

    async def __call__(self, input, ctx):
        self.arrived.append(ctx.job_id)
        self.waiting += 1
        try:
            await self._open.wait()
        finally:
            self.waiting -= 1

    async def reached(self, count=1):
        """The id of the job that arrived as number `count`."""
        await eventually(lambda: len(self.arrived) >= count)
        return self.arrived[count - 1]

    def open(self):
        self._open.set()

    def close(self):
        self._open.clear()


async def notes(app):
    return sorted(row.text for row in await app.runtime.store.database.read(select(Note.text)))


async def jobs(app, train=None, state=None):
    return await Sandbox(app).jobs(train, state)


async def drain(app):
    await Sandbox(app).drain()


async def ended(app, job):
    return await app.job(job.id, wait=30)


async def no_connection_is_busy(app):
    database = app.runtime.store.database
    await eventually(lambda: database.hooks.in_use == 0)
    if database.single_writer:
        async with asyncio.timeout(20), database.transaction():
            return
    others = text(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
        "AND backend_type = 'client backend' AND xact_start IS NOT NULL"
    )

    async def all_idle():
        return not await database.read(others)

    await eventually(all_idle)


async def nothing_is_left(app):
    await no_connection_is_busy(app)
    assert (await jobs(app), await notes(app)) == ([], [])


def logged(caplog):
    """The exceptions that were logged as warnings."""
    return [record.exc_info[1] for record in caplog.records if record.levelname == "WARNING" and record.exc_info]
