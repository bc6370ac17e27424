"""Random flows through real apps, with retries, rolling restarts and signals at random moments."""

import asyncio
import random
from typing import Any

import pytest
from sqlalchemy import func, select

from shunter import RunContext
from shunter.store import tables
from tests.chaos import programs
from tests.chaos.programs import Interpreter, Program, never_sent, numbered
from tests.support.waiting import eventually

FLOWS = 8


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 3))])
async def test_a_flow_gives_what_a_straight_run_would_and_does_nothing_twice(make_app, seed, caplog):
    caplog.set_level("ERROR")
    dice, interpreter = random.Random(seed), Interpreter()
    flows = [programs.random_program(dice, f"flow-{number}") for number in range(FLOWS)]
    everything = flows + [child for flow in flows for child in programs.children_of(flow)]

    def replica(slots):
        app = make_app(shutdown_grace=0.001, worker_concurrency=slots, poll_interval=0.05)
        app.bus.suspend_at_every_wait = dice.random() < 0.7

        @app.train(programs.TRAIN, signals=[numbered, never_sent], retries=20, backoff=0)
        async def run(input: Program, ctx: RunContext) -> list[Any]:
            return await interpreter.run(input, ctx)

        return app

    async def restart_over_and_over():
        while not done.is_set():
            async with replica(4).running():
                await asyncio.sleep(dice.uniform(0, 0.2))

    async def send_signals(job, count):
        for number in range(count):
            await asyncio.sleep(dice.choice((0, dice.uniform(0, 0.4))))
            sends = (
                app.signal(job.id, numbered, {"number": number}, idempotency_key=str(number))
                for _ in range(dice.randint(1, 2))
            )
            await asyncio.gather(*sends)

    async def rows_in(table):
        [(count,)] = await app.runtime.store.database.read(select(func.count()).select_from(table))
        return count

    async def all_ended():
        return not await rows_in(tables.queue)

    done = asyncio.Event()
    async with replica(2).running() as app, asyncio.TaskGroup() as group:
        group.create_task(restart_over_and_over())
        for flow, job in zip(flows, await app.enqueue_many(programs.TRAIN, flows), strict=True):
            group.create_task(send_signals(job, programs.signals_of(flow)))
        await eventually(all_ended, 60)
        done.set()

        assert interpreter.wrongs == []
        for program in everything:
            (job_id,) = interpreter.jobs[program.path]
            job = await app.job(job_id)
            assert (job.output if job.state == "succeeded" else job.state) == programs.straight_result(program), job
            spent = [attempt.outcome for attempt in job.attempts].count("failed")
            assert spent <= interpreter.failures[job_id] + program.fails, job
        assert await rows_in(tables.jobs) == len(everything)
