"""From a sender to a train, through a worker that would not look by itself for an hour."""

import asyncio

import pytest
from pydantic import BaseModel, SecretStr

from shunter import Principal, RunContext, Signal
from tests.support.waiting import eventually


class Count(BaseModel):
    number: int
    pin: SecretStr = SecretStr("")


counted, closed = Signal("counted", Count, roles={"clerk"}), Signal("closed")
CLERK = Principal("user:clerk", ["clerk", "other"])


@pytest.fixture
def seen():
    return []


@pytest.fixture
def make_replica(make_app, seen):
    def make():
        app = make_app(poll_interval=3600)

        @app.train("tally", signals=[counted, closed])
        async def tally(ctx: RunContext) -> list[int]:
            seen.append((await ctx.wait_for(closed)).sender)
            received = [await ctx.wait_for(counted) for _ in range(3)]
            seen.extend(received)
            return [one.payload.number for one in received]

        return app

    return make


async def test_early_signals_are_read_in_order_and_another_replica_wakes_the_job_at_once(make_replica, seen):
    async with make_replica().running(worker=False) as sender, make_replica().running() as worker:
        job = await worker.enqueue("tally")
        for number in (1, 2):
            await sender.signal(job, counted, {"number": number, "pin": "hunter2"}, principal=CLERK)
        await sender.signal(job, closed)

        async def waits_for_the_third():
            waiting_for = (await sender.job(job.id)).waiting_for
            return waiting_for and waiting_for.name == "counted"

        await eventually(waits_for_the_third)
        await sender.signal(job, counted, Count(number=3), principal=CLERK)
        ended = await worker.job(job.id, wait=20)
    assert (ended.output, ended.attempt) == ([1, 2, 3], 1)
    assert (seen[0], seen[-3].sender, seen[-3].payload.pin.get_secret_value()) == (None, CLERK, "hunter2")
    assert "hunter2" not in repr([ended, seen])


async def test_no_signal_is_missed_by_a_job_that_is_just_starting_or_suspending(make_replica):
    async with make_replica().running() as app:

        async def one_job():
            job = await app.enqueue("tally")
            await app.signal(job, closed)
            for number in range(3):
                await app.signal(job, counted, {"number": number}, principal=CLERK)
            return (await app.job(job.id, wait=20)).output

        assert await asyncio.gather(*(one_job() for _ in range(15))) == [[0, 1, 2]] * 15
