"""Oban on psycopg. Its open-source edition has neither unique jobs nor serializing by key."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import oban
import oban.schema

from benchmarks.apps.job import do_job
from benchmarks.apps.workload import CLAIMED_AT_MOST, TUNING, Order
from benchmarks.peers.pool import connection_pool


@oban.worker()
class Plain:
    async def process(self, job: oban.Job) -> None:
        await do_job(Order.model_validate(job.args).number)


def job_for(order: Order) -> oban.Job:
    job: oban.Job = Plain.new(order.model_dump())  # type: ignore[attr-defined]
    return job


class Adapter:
    async def install(self) -> None:
        async with connection_pool() as pool:
            await oban.schema.install(pool)

    @asynccontextmanager
    async def running(self, *, worker: bool) -> AsyncIterator[None]:
        queue = {"limit": CLAIMED_AT_MOST, "debounce_interval": TUNING["debounce_seconds"]}
        async with connection_pool() as pool:
            self.oban = oban.Oban(pool=pool, queues={"default": queue} if worker else None)
            async with self.oban if worker else nullcontext():
                yield

    async def enqueue(self, order: Order, idempotency_key: str | None = None) -> str:
        return str((await self.oban.enqueue(job_for(order))).id)

    async def fill(self, train: str, orders: list[Order]) -> None:
        await self.oban.enqueue_many(map(job_for, orders))
