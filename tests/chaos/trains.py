"""The app under test. Its trains write what they really do to the record, apart from Shunter's tables."""

import asyncio
import os
import time
from contextlib import contextmanager

from pydantic import BaseModel
from sqlalchemy import MetaData
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from shunter import App, Refused, RunContext, Train
from tests.chaos.record import VARIABLE, Record

app = App()
metadata = MetaData()


class _Table(SQLModel, registry=registry(metadata=metadata)): ...


class HookRow(_Table, table=True):
    """Nothing in it is unique but its number, so that the database hides no repeat."""

    __tablename__ = "chaos_hook_rows"

    number: int | None = Field(None, primary_key=True)
    job: str


class Work(BaseModel):
    key: str
    subject: str | None = None
    seconds: float = 0
    refused: bool = False


@app.on_startup
async def create_tables():
    await app.create_tables(metadata)


def note(kind, input, job, attempt=0, detail=""):
    Record(os.environ[VARIABLE]).note(kind, input.key, job, attempt, detail=detail)


@contextmanager
def recorded(input, ctx):
    note("started", input, ctx.job_id, ctx.attempt)
    how = "interrupted"
    try:
        yield
        how = "returned"
    except Exception:
        how = "raised"
        raise
    finally:
        note("stopped", input, ctx.job_id, ctx.attempt, how)


@app.train("plain")
async def plain(input: Work, ctx: RunContext) -> int:
    """Every output is the attempt's number, which tells whose result counted."""
    with recorded(input, ctx):
        await asyncio.sleep(input.seconds)
    return ctx.attempt


@app.train("keyed")
class Keyed(Train[Work, int]):
    def queue_subject_key(self, input):
        return input.subject

    async def run(self, input, ctx: RunContext):
        with recorded(input, ctx):
            await self.work(input, ctx)
        return ctx.attempt

    async def work(self, input, ctx):
        await asyncio.sleep(input.seconds)


@app.train("once", at_most_once=True)
class Once(Keyed): ...


@app.train("threaded")
class Threaded(Keyed):
    def run(self, input, ctx):
        with recorded(input, ctx):
            until = time.monotonic() + input.seconds
            while time.monotonic() < until and not ctx.cancelled:
                time.sleep(0.01)
        return ctx.attempt


@app.train("hooked")
class Hooked(Keyed):
    """Its hook only adds a row, so it joins the group commit."""

    async def on_queue(self, input, ctx):
        await self.write(input, ctx)
        if input.refused:
            raise Refused("As ordered.")

    async def write(self, input, ctx):
        ctx.session.add(HookRow(job=str(ctx.job_id)))


@app.train("transacting")
class Transacting(Hooked):
    """Its hook holds a transaction of its own open, with a row and a child job in it."""

    async def write(self, input, ctx):
        await super().write(input, ctx)
        await ctx.session.flush()
        await ctx.enqueue("plain", Work(key=f"{input.key}/child"))


class Ending(Keyed):
    async def on_end(self, input, job, ctx):
        note("ended", input, job.id, detail=job.state)


@app.train("deferred")
class Deferred(Ending):
    defer_queue_promotion = True

    async def on_queue(self, input, ctx):
        await asyncio.sleep(min(input.seconds, 0.1))
        if input.refused:
            raise Refused("As ordered.")
        note("hooked", input, ctx.job_id)


@app.train("failing", retries=1, backoff=0.05)
class Failing(Ending):
    async def work(self, input, ctx):
        await super().work(input, ctx)
        raise ConnectionError


@app.train("retrying", retries=1, backoff=0.05)
class Retrying(Keyed):
    async def work(self, input, ctx):
        await super().work(input, ctx)
        if ctx.attempt == 1:
            raise ConnectionError


@app.train("junctions")
class Junctions(Keyed):
    async def work(self, input, ctx):
        async def step(name: str) -> None:
            note("stepped", input, ctx.job_id, ctx.attempt, name)
            await asyncio.sleep(input.seconds / 2)

        for name in ("first", "second"):
            await ctx.junction(name, step, name)
            note("passed", input, ctx.job_id, ctx.attempt, name)
