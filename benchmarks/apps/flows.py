"""The benchmark's app, with trains that keep steps and wait. `peers/dbos.py` has the same workflows."""

import asyncio
from datetime import timedelta
from uuid import UUID

from benchmarks.apps import trains
from benchmarks.apps.tally import tally
from benchmarks.apps.trains import CALLER, app
from benchmarks.apps.workload import STEPS, TUNING, Order, order
from shunter import RunContext, Signal

approved = Signal("approved", Order)


@app.train("steps")
async def steps(input: Order, ctx: RunContext) -> None:
    async def step(place: int) -> int:
        return input.cents + place

    tally().record(input.number)
    for place in range(STEPS):
        await ctx.junction("step", step, place)


@app.train("child")
async def child(input: Order) -> int:
    tally().record(input.number)
    return input.number


@app.train("parent")
async def parent(input: Order, ctx: RunContext) -> None:
    if not tally().runs[input.number]:  # it runs again from the top when it resumes
        tally().record(input.number)
    numbers = range(input.number + 1, input.number + 1 + TUNING["children"])
    assert await ctx.map(child, [order(number) for number in numbers]) == list(numbers)


@app.train("waiting", signals=[approved])
async def waiting(input: Order, ctx: RunContext) -> None:
    approval = await ctx.wait_for(approved, timeout=timedelta(days=3))
    tally().record(approval.payload.number)


class Adapter(trains.Adapter):
    async def start_waiting(self, orders: list[Order]) -> list[str]:
        jobs = await app.enqueue_many(waiting, orders, principal=CALLER)
        for job in jobs:
            while not (await app.job(job.id)).waiting_for:
                await asyncio.sleep(0.01)
        return [str(job.id) for job in jobs]

    async def signal(self, job: str, order: Order) -> None:
        await app.signal(UUID(job), approved, order, principal=CALLER)
