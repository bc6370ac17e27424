"""What a job does, in every system that runs on Python. `peers/graphile.cjs` does the same."""

import asyncio
import os
from functools import cache

from benchmarks.apps.tally import tally
from benchmarks.apps.workload import SLOTS, TUNING

_running = 0


async def _do_nothing(number: int) -> None:
    tally().record(number)


async def _take_a_moment(number: int) -> None:
    """2 to 8 ms. A worker's first jobs wait until the whole fleet is there."""
    global _running
    _running += 1
    if _running > SLOTS:
        tally().flag("overrun").touch()
    if not _fleet_has_started().done():
        await _fleet_has_started()
    tally().record(number)
    await asyncio.sleep((2 + number % 7) / 1000)
    _running -= 1


@cache
def _fleet_has_started() -> asyncio.Task[None]:
    async def wait() -> None:
        tally().flag(f"worker-{os.getpid()}").touch()
        while not tally().flag("go").exists():
            await asyncio.sleep(0.02)

    return asyncio.create_task(wait())


async def _wait_for_a_slot(number: int) -> None:
    """For a peer that is told of more slots than it has, so that it claims ahead."""
    async with _slots:
        await _take_a_moment(number)


_slots = asyncio.Semaphore(SLOTS)
do_job = _wait_for_a_slot if TUNING.get("ahead") else _take_a_moment if TUNING.get("fleet") else _do_nothing
