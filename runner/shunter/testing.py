"""Test your own trains and hooks, with no server, on a database of their own.

async with sandbox(app) as queue:
    job = await app.enqueue("orders.total", order)
    await queue.drain()
    assert (await app.job(job.id)).output == Total(...)
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from shunter.app import App
from shunter.core.jobs import Job, JobFilter, State
from shunter.core.settings import Settings
from shunter.manage.presenting import present_in_process
from shunter.store.listing import Selection
from shunter.store.time_skipping import skip_to_next_work


class Sandbox:
    def __init__(self, app: App) -> None:
        self._app = app
        self._runtime = app.runtime
        self._database = app.runtime.store.database
        app.runtime.schedules.clock_runs = False

    async def drain(self, timeout: float = 60) -> None:
        """Run all queued work to its end, children, retries and `on_end` included. Time skips over every delay.

        Jobs that cannot run stay queued: those of a paused train, and those behind a held subject.
        """
        worker = self._runtime.worker
        names = [name for train in self._app.trains.values() for name in train.names]
        worker.trains.take(list(self._app.trains))
        try:
            async with asyncio.timeout(timeout):
                while True:
                    await worker.until_idle(timeout)
                    followed = (
                        await self._runtime.endings.step() == 0 or await self._runtime.schedules.fire_dependents()
                    )
                    if not (followed or await skip_to_next_work(self._database, names)):
                        return
        except TimeoutError:
            left = ", ".join(await self._runtime.store.lookup.trains_in_queue())
            raise TimeoutError(f"The work had not ended after {timeout:g} s. These trains have jobs: {left}.") from None
        finally:
            worker.trains.take([])

    async def jobs(self, train: str | None = None, state: State | str | None = None) -> list[Job]:
        """Oldest first."""
        selection = Selection(JobFilter(train=train, state=State(state) if state else None))
        lookup, found, more = self._runtime.store.lookup, list[int](), True
        while more:
            seqs, more = await lookup.page(selection, 1000, above=found[-1] if found else 0)
            found += seqs
        stored = [job async for portion in lookup.in_portions(found) for job in portion]
        return [present_in_process(job, self._app.trains.get(job.row.train)) for job in stored]


@asynccontextmanager
async def sandbox(app: App, *, services: Mapping[Any, object] | None = None, **settings: Any) -> AsyncIterator[Sandbox]:
    """Start `app` on a temporary SQLite database. No queued job runs until `drain`, and no schedule ticks.

    Process and remote trains run in this process. `services` maps types to their fakes. Other keywords replace
    settings: `database_url` names an empty Postgres database to use instead.
    """
    own_settings = app.settings
    with tempfile.TemporaryDirectory(prefix="shunter-") as folder, app.services.replaced(services or {}):
        app.settings = Settings(**{**dict(own_settings), "database_url": f"sqlite:///{folder}/test.db", **settings})
        app.bus.keeps_trains_here = app.bus.suspend_at_every_wait = True
        try:
            async with app.running(worker=False):
                yield Sandbox(app)
        finally:
            app.settings = own_settings
            app.bus.keeps_trains_here = app.bus.suspend_at_every_wait = False
