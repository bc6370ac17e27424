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

from sqlalchemy import func, select, update

from shunter.app import App
from shunter.jobs import Job, JobFilter, State
from shunter.presenting import present_in_process
from shunter.settings import Settings
from shunter.store.fragments import NOW
from shunter.store.listing import Selection
from shunter.store.records import Stage
from shunter.store.tables import endings, queue, starts, trains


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
        worker.trains = list(self._app.trains)
        try:
            async with asyncio.timeout(timeout):
                while True:
                    await worker.until_idle(timeout)
                    followed = (
                        await self._runtime.endings.step() == 0 or await self._runtime.schedules.fire_dependents()
                    )
                    if not (followed or await self._skip_ahead()):
                        return
        except TimeoutError:
            left = await self._database.read(select(queue.c.train).distinct().order_by(queue.c.train))
            names = ", ".join(row.train for row in left)
            raise TimeoutError(
                f"The work had not ended after {timeout:g} s. These trains have jobs: {names}."
            ) from None
        finally:
            worker.trains = []

    async def jobs(self, train: str | None = None, state: State | str | None = None) -> list[Job]:
        """Oldest first."""
        selection = Selection(JobFilter(train=train, state=State(state) if state else None))
        lookup, found, more = self._runtime.store.lookup, list[int](), True
        while more:
            seqs, more = await lookup.page(selection, 1000, above=found[-1] if found else 0)
            found += seqs
        chunks = [await lookup.by_seqs(found[start : start + 1000]) for start in range(0, len(found), 1000)]
        return [present_in_process(job, self._app.trains.get(job.row.train)) for chunk in chunks for job in chunk]

    async def _skip_ahead(self) -> bool:
        """Move the queue's clock to the next moment at which something can run. False if there is none."""
        known = list(self._app.trains)
        rate_is_what_holds_it = select(queue.c.seq).where(queue.c.train == trains.c.name, queue.c.stage == Stage.READY)
        next_moments = (
            select(func.min(queue.c.due_at) - NOW).where(queue.c.stage == Stage.FUTURE),
            select(func.min(endings.c.due_at) - NOW).where(endings.c.train.in_(known)),
            select(func.min(starts.c.at + trains.c.rate_seconds) - NOW).where(
                starts.c.train == trains.c.name,
                starts.c.at + trains.c.rate_seconds > NOW,
                ~trains.c.paused,
                rate_is_what_holds_it.exists(),
            ),
        )
        gaps = [gap for moment in next_moments if (gap := (await self._database.read(moment))[0][0]) is not None]
        if not gaps:
            runnable = select(queue.c.seq).where(
                queue.c.stage.in_((Stage.READY, Stage.RUNNING)), queue.c.train == trains.c.name, ~trains.c.paused
            )
            return bool(await self._database.read(runnable.where(trains.c.name.in_(known)).limit(1)))
        if (gap := min(gaps)) > 0:
            await self._database.write(
                update(queue).where(queue.c.stage == Stage.FUTURE).values(due_at=queue.c.due_at - gap)
            )
            await self._database.write(update(endings).values(due_at=endings.c.due_at - gap))
            await self._database.write(update(starts).values(at=starts.c.at - gap))
        return True


@asynccontextmanager
async def sandbox(app: App, *, services: Mapping[Any, object] | None = None, **settings: Any) -> AsyncIterator[Sandbox]:
    """Start `app` on a temporary SQLite database. No queued job runs until `drain`, and no schedule ticks.

    Process and remote trains run in this process. `services` maps types to their fakes. Other keywords replace
    settings: `database_url` names an empty Postgres database to use instead.
    """
    own_settings = app.settings
    with tempfile.TemporaryDirectory(prefix="shunter-") as folder, app.services.replaced(services or {}):
        app.settings = Settings(**{**dict(own_settings), "database_url": f"sqlite:///{folder}/test.db", **settings})
        app.bus.keeps_trains_here = True
        try:
            async with app.running(worker=False):
                yield Sandbox(app)
        finally:
            app.settings, app.bus.keeps_trains_here = own_settings, False
