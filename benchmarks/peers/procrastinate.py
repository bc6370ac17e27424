"""Procrastinate on psycopg. A job's `lock` serializes it by key."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from procrastinate import App, PsycopgConnector

from benchmarks.apps.tally import tally
from benchmarks.apps.workload import SLOTS, TUNING, Order
from benchmarks.peers.pool import connection_pool

app = App(connector=PsycopgConnector())


@app.task(name="plain")
async def run(order: dict[str, Any]) -> None:
    tally().record(Order.model_validate(order).number)


async def work() -> None:
    await app.run_worker_async(
        concurrency=SLOTS, fetch_job_polling_interval=TUNING["poll_seconds"], install_signal_handlers=False
    )


class Adapter:
    async def install(self) -> None:
        async with self.running(worker=False):
            await app.schema_manager.apply_schema_async()

    @asynccontextmanager
    async def running(self, *, worker: bool) -> AsyncIterator[None]:
        async with connection_pool() as pool, app.open_async(pool), asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work()) if worker else None
            yield
            if working:
                working.cancel()

    async def enqueue(self, order: Order, idempotency_key: str | None = None) -> str:
        return str(await run.configure(queueing_lock=idempotency_key).defer_async(order=order.model_dump()))

    async def fill(self, train: str, orders: list[Order]) -> None:
        jobs = [
            run.configure(lock=order.customer if train == "keyed" else None).make_new_job(order=order.model_dump())
            for order in orders
        ]
        await app.job_manager.batch_defer_jobs_async(jobs)
