"""What operators ask reads few rows, however many jobs wait or belong to another tenant."""

from contextlib import asynccontextmanager

import pytest
from sqlalchemy import update

from shunter.core.jobs import JobFilter, State
from shunter.store.counts import count_due
from shunter.store.listing import Selection
from shunter.store.postgres.database import _BEGIN_BY_INDEX
from shunter.store.records import NEVER, Stage
from shunter.store.tables import queue
from tests.store.conftest import bench  # noqa: F401
from tests.store.test_plans import _ROWS_READ

CROWD = 20_000
_STEPS_PER_ROW = 5  # SQLite takes at least so many to read one


@asynccontextmanager
async def rows_read(database, monkeypatch):
    """Gives a list whose sum is the rows that the block's statements have read."""
    read = []
    async with database.reads.borrow() as link:

        async def counted(statement, parameters=None):
            if database.single_writer:
                return (await link.sql.execute(statement, parameters)).all()
            await link.driver.execute(_BEGIN_BY_INDEX)
            before = await link.driver.fetchval(_ROWS_READ)
            rows = (await link.sql.execute(statement, parameters)).all()
            read.append(await link.driver.fetchval(_ROWS_READ) - before)
            await link.commit()
            return rows

        if database.single_writer:
            await link.driver.set_progress_handler(lambda: read.append(100 / _STEPS_PER_ROW), 100)
        monkeypatch.setattr(database, "read_by_index", counted)
        yield read


@pytest.mark.slow
async def test_a_crowd_of_other_jobs_is_not_read(bench, monkeypatch):  # noqa: F811
    database, store = bench.database, bench.store
    old = await bench.add(principal="small")
    await bench.add_all(bench.job(tenant="big") for _ in range(CROWD))
    new = await bench.add(tenant="small")
    async with rows_read(database, monkeypatch) as read:
        for wanted in (JobFilter(tenant="small"), JobFilter(tenant="small", train="a", state=State.QUEUED)):
            assert await store.lookup.page(Selection(wanted), 50) == ([new, old], False)
        assert len((await store.lookup.page(Selection(JobFilter(tenant="big")), 50))[0]) == 50
        assert (await store.diagnostics.place_of(new)).takes_turns
        assert not any(status.paused for status in (await store.diagnostics.tenant_statuses([("a", "big")])).values())
        waiting = {"stage": Stage.FUTURE, "wait_kind": "signal", "due_at": NEVER}
        await database.write(update(queue).where(queue.c.tenant == "big").values(waiting))
        if not database.single_writer:
            await count_due(database, False)  # the first to pass the rows' old versions marks them as dead
            read.pop()
        assert (await count_due(database, False))["a"].backlog == 2
    assert sum(read) < CROWD
