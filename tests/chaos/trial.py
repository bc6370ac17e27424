"""One chaos run, from an empty database to its history."""

import asyncio
import time
from contextlib import ExitStack

from shunter import Settings
from shunter.store import database_for
from tests.chaos import plan
from tests.chaos.books import leftovers, read_books
from tests.chaos.callers import Callers
from tests.chaos.fleet import Fleet
from tests.chaos.history import History
from tests.chaos.record import Record
from tests.support.postgres import Cluster

_STALL = 60.0


async def run_trial(folder, *, seed, jobs, faults, rate, postgres=True, broken=False):
    """`rate` is the most jobs a second that are sent. `broken` takes four guarantees away."""
    record, bursts = Record(folder / "record.jsonl"), plan.bursts(seed, jobs)
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(fsync="on", max_connections=200)) if postgres else None
        url = cluster.url() if cluster else f"sqlite:///{folder / 'shunter.db'}"
        database = database_for(Settings(database_url=url, database_timeout=_STALL))
        app = f"tests.chaos.{'broken' if broken else 'trains'}:app"
        try:
            async with (
                asyncio.timeout(_STALL) as stall,
                Fleet.started(app, url, cluster, record) as fleet,
                Callers.connected(fleet.urls, record, forgetful=broken) as callers,
            ):

                def progressed():
                    if not stall.expired():
                        stall.reschedule(asyncio.get_running_loop().time() + _STALL)

                await _storm(bursts, plan.faults(seed, faults, postgres=postgres), rate, fleet, callers, progressed)
                await _calm(database, fleet, progressed)
        except TimeoutError:
            record.note("surprise", detail=f"The run made no progress for {_STALL:g} s.")
        try:
            books = await read_books(database)
        finally:
            await database.close()
    return History([order for burst in bursts for order in burst.orders], record.read(), books)


async def _storm(bursts, faults, rate, fleet, callers, progressed):
    """The faults are spread over the bursts and not over time, so all of them meet traffic on any machine."""
    fault_after = {len(bursts) * (number + 1) // (len(faults) + 1): fault for number, fault in enumerate(faults)}
    # About two seconds of traffic may be unanswered, so callers slow down with the machine.
    room, next_at = asyncio.Semaphore(1 + rate // 8), time.monotonic()

    async def send(burst):
        await callers.send(burst)
        room.release()
        progressed()

    async with asyncio.TaskGroup() as tasks:
        for number, burst in enumerate(bursts):
            await room.acquire()
            tasks.create_task(send(burst))
            next_at = max(next_at, time.monotonic() - 0.5) + len(burst.orders) / rate
            await asyncio.sleep(max(next_at - time.monotonic(), 0))
            if fault := fault_after.get(number):
                await fleet.strike(fault, tasks)


async def _calm(database, fleet, progressed):
    least = float("inf")
    while left := sum((await leftovers(database)).values()):
        if left < least:
            least = left
            progressed()
        await fleet.mend()
        await asyncio.sleep(0.5)
