"""DBOS on psycopg. A queue partition limits workflows by key, and a workflow id is an idempotency key."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from dbos import DBOS, DBOSClient, EnqueueOptions, WorkflowHandle
from sqlalchemy import create_engine

from benchmarks.apps.tally import tally
from benchmarks.apps.workload import DATABASE_URL, SLOTS, STEPS, TENANT_CONCURRENCY, TUNING, Order, order

NAME = VERSION = "benchmark"
PARTITION_CONCURRENCY = {"keyed": 1, "limited": TENANT_CONCURRENCY}
THREE_DAYS = 3 * 86_400

_waiting: set[int] = set()


@DBOS.workflow(name="run")
def run(order: dict[str, Any]) -> None:
    tally().record(Order.model_validate(order).number)


@DBOS.step()
def step(cents: int, place: int) -> int:
    return cents + place


@DBOS.workflow(name="steps")
def steps(input: dict[str, Any]) -> None:
    valid = Order.model_validate(input)
    tally().record(valid.number)
    for place in range(STEPS):
        step(valid.cents, place)


@DBOS.workflow(name="child")
def child(input: dict[str, Any]) -> int:
    tally().record(number := Order.model_validate(input).number)
    return number


@DBOS.workflow(name="parent")
def parent(input: dict[str, Any]) -> None:
    tally().record(own := Order.model_validate(input).number)
    numbers = range(own + 1, own + 1 + TUNING["children"])
    children = [DBOS.enqueue_workflow("plain", child, order(number).model_dump()) for number in numbers]
    assert [one.get_result(polling_interval_sec=TUNING["result_poll_seconds"]) for one in children] == list(numbers)


@DBOS.workflow(name="waiting")
def waiting(input: dict[str, Any]) -> None:
    _waiting.add(Order.model_validate(input).number)
    tally().record(Order.model_validate(DBOS.recv("approved", THREE_DAYS)).number)


def options_for(train: str) -> EnqueueOptions:
    workflow = train if train in ("steps", "parent", "waiting") else "run"
    queue = train if train in PARTITION_CONCURRENCY else "plain"
    return {"workflow_name": workflow, "queue_name": queue, "app_version": VERSION}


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
            partition_concurrency=PARTITION_CONCURRENCY.get(queue),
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
            for one in orders:
                options = options_for(train)
                if train in PARTITION_CONCURRENCY:
                    options["queue_partition_key"] = one.customer
                self.client.enqueue_in_transaction(connection, options, one.model_dump())

    async def start_waiting(self, orders: list[Order]) -> list[str]:
        def enqueue(order: Order) -> str:
            return self.client.enqueue(options_for("waiting"), order.model_dump()).get_workflow_id()

        ids = [await asyncio.to_thread(enqueue, one) for one in orders]
        while len(_waiting) < len(orders):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)  # `recv` writes its deadline before it waits
        return ids

    async def signal(self, job: str, order: Order) -> None:
        await asyncio.get_running_loop().run_in_executor(
            self.threads, self.client.send, job, order.model_dump(), "approved"
        )
