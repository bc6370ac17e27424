"""Signals that a wait took, but that the train never used."""

import asyncio

from pydantic import BaseModel

from shunter import RunContext, Signal
from shunter.testing import sandbox


class Count(BaseModel):
    number: int


counted, stopped = Signal("counted", Count), Signal("stopped")


async def test_the_loser_of_a_race_leaves_its_signal_to_a_wait_that_began_after_it(app, database_url):
    @app.train("races", signals=[counted, stopped])
    async def races(ctx: RunContext) -> int:
        stop, loser, later = (asyncio.ensure_future(ctx.wait_for(one)) for one in (stopped, counted, counted))
        await stop
        loser.cancel()
        return (await later).payload.number

    async with sandbox(app, database_url=database_url) as queue:
        job = await app.enqueue(races)
        await queue.drain()
        await app.signal(job, stopped)
        await app.signal(job, counted, {"number": 7})
        await queue.drain()
        assert (await app.job(job.id)).output == 7


async def test_a_resumed_job_keeps_its_signals_and_waits_again_for_the_one_that_timed_out(app, database_url):
    @app.train("tally", signals=[counted, stopped])
    async def tally(ctx: RunContext) -> list[int]:
        first = await ctx.wait_for(counted)
        await ctx.wait_for(stopped, timeout=60)
        return [first.payload.number, (await ctx.wait_for(counted)).payload.number]

    async with sandbox(app, database_url=database_url) as queue:
        job = await app.enqueue(tally)
        for number in (1, 2):
            await app.signal(job, counted, {"number": number})
        await queue.drain()
        resumed = await app.requeue(job.id, resume=True)
        await queue.drain(due_only=True)
        await app.signal(resumed, stopped)
        await queue.drain()
        assert [(one.state, one.output) for one in await queue.jobs()] == [("failed", None), ("succeeded", [1, 2])]
