"""DBOS on psycopg. A queue partition serializes workflows by key, and a workflow id is an idempotency key."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle
from sqlalchemy import create_engine

from benchmarks.apps.tally import tally
from benchmarks.apps.workload import DATABASE_URL, SLOTS, TUNING, Order

NAME = VERSION = "benchmark"


@DBOS.workflow(name="run")
def run(order: dict[str, Any]) -> None:
    tally().record(Order.model_validate(order).number)


def options_for(queue: str) -> EnqueueOptions:
    return {"workflow_name": "run", "queue_name": queue, "app_version": VERSION}


class Adapter:
    def __init__(self) -> None:
        # An engine of our own drops the ping that DBOS sends before each use of a connection.
        url = DATABASE_URL.replace("postgresql:", "postgresql+psycopg:")
        self.engine = create_engine(url, pool_size=TUNING["connections"], max_overflow=0)
        self.threads = ThreadPoolExecutor(TUNING["connections"])

    async def install(self) -> None:
        await asyncio.to_thread(DBOS.migrate, DATABASE_URL)

    @asynccontextmanager
    async def running(self, *, worker: bool) -> AsyncIterator[None]:
        self.client = DBOSClient(system_database_engine=self.engine, application_name=NAME)
        self.worker = worker
        if worker:
            await self._launch()
        yield
        if worker:
            await asyncio.to_thread(DBOS.destroy, workflow_completion_timeout_sec=5)

    async def _launch(self) -> None:
        DBOS(
            config={
                "name": NAME,
                "application_version": VERSION,
                "system_database_url": DATABASE_URL,
                "system_database_engine": self.engine,
                "max_executor_threads": TUNING["threads"],
                "log_level": "WARNING",
            }
        )
        queue = TUNING["queue"]
        DBOS.listen_queues([queue])
        DBOS.launch()
        await DBOS.register_queue_async(
            queue,
            worker_concurrency=SLOTS,
            partition_concurrency=1 if queue == "keyed" else None,
            polling_interval_sec=TUNING["poll_seconds"],
        )

    async def enqueue(self, order: Order, idempotency_key: str | None = None) -> str:
        options = options_for("plain")
        if idempotency_key:
            options["workflow_id"] = idempotency_key
        loop = asyncio.get_running_loop()
        handle: WorkflowHandle[None] = await loop.run_in_executor(
            self.threads, self.client.enqueue, options, order.model_dump()
        )
        if self.worker:
            DBOS.wake_queue("plain")
        return handle.get_workflow_id()

    async def fill(self, train: str, orders: list[Order]) -> None:
        with self.engine.begin() as connection:
            for order in orders:
                options = options_for(train)
                if train == "keyed":
                    options["queue_partition_key"] = order.customer
                self.client.enqueue_in_transaction(connection, options, order.model_dump())
