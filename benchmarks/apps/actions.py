"""What the harness asks of any system, each in a process of its own."""

import asyncio
import time

from benchmarks.apps.memory import settle_memory
from benchmarks.apps.queue import load_queue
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
    queue, waits = load_queue(), []
    settle_memory()
    async with queue.running(worker=True):
        for number in range(first, first + count):
            payload = order(number)
            called_at = time.monotonic()
            await queue.enqueue(payload)
            while not tally().started_at[number]:
                await asyncio.sleep(IDLE_SECONDS)
            waits.append(tally().started_at[number] - called_at)
            await asyncio.sleep(IDLE_SECONDS)
    return waits
