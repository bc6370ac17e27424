"""What the harness asks of any system, each in a process of its own."""

import asyncio
import time
from collections.abc import Awaitable
from typing import cast

from benchmarks.apps.memory import settle_memory
from benchmarks.apps.queue import Flows, load_queue
from benchmarks.apps.tally import tally
from benchmarks.apps.workload import order

FILL_BATCH = 5000
IDLE_SECONDS = 0.01


async def install() -> None:
    await load_queue().install()


async def fill(train: str, first: int, count: int, subjects: int) -> None:
    queue, numbers = load_queue(), range(first, first + count)
    settle_memory()
    async with queue.running(worker=False):
        for start in range(0, count, FILL_BATCH):
            await queue.fill(train, [order(number, subjects) for number in numbers[start : start + FILL_BATCH]])


async def work() -> None:
    queue = load_queue()
    settle_memory()
    async with queue.running(worker=True):
        await asyncio.Event().wait()


async def enqueue_to_start(first: int, count: int) -> list[float]:
    """Seconds from calling `enqueue` to the job's first line, one job at a time beside an idle worker."""
    queue = load_queue()
    settle_memory()
    async with queue.running(worker=True):
        return [await _until_run(number, queue.enqueue(order(number))) for number in range(first, first + count)]


async def signal_to_resume(first: int, count: int) -> list[float]:
    """Seconds from sending a signal to the line after the wait for it, one job at a time beside an idle worker."""
    queue, orders = cast(Flows, load_queue()), [order(number) for number in range(first, first + count)]
    settle_memory()
    async with queue.running(worker=True):
        jobs = await queue.start_waiting(orders)
        return [await _until_run(one.number, queue.signal(job, one)) for job, one in zip(jobs, orders, strict=True)]


async def _until_run(number: int, call: Awaitable[object]) -> float:
    called_at = time.monotonic()
    await call
    while not tally().started_at[number]:
        await asyncio.sleep(IDLE_SECONDS)
    await asyncio.sleep(IDLE_SECONDS)
    return tally().started_at[number] - called_at
