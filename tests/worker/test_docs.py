"""The examples in docs/failures.md do what the page says."""

import asyncio
import json
import os
import subprocess
import sys
from types import ModuleType

import pytest
from sqlmodel import SQLModel, select

from shunter import Settings
from shunter.testing import sandbox
from tests.support.manual import blocks
from tests.support.processes import API_KEYS
from tests.worker.support import ended, outcomes


def examples(language):
    return "\n".join(blocks("docs/failures.md", language))


@pytest.fixture(scope="module")
def shop():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SQLModel, "metadata", type(SQLModel.metadata)())  # apart from other tests' tables
        patch.setitem(sys.modules, "shop", module := ModuleType("shop"))
        exec(examples("python"), vars(module))
        yield module


async def test_the_trains_retry_resume_hold_and_clean_up(shop):
    app, order = shop.app, {"customer": "ada", "items": 2}
    async with sandbox(app) as queue:
        for train in ("orders.charge", "orders.pack", "orders.ship"):
            await app.enqueue(train, order)
        await app.enqueue_many("ledger.post", [order | {"items": 101}, order])
        await app.cancel((await app.enqueue("stock.take", order)).id)
        reservations = select(shop.Reservation)
        assert len(await app.runtime.store.database.read(reservations)) == 1
        await queue.drain()
        charge, pack, ship, over_limit, behind, _ = await queue.jobs()
        assert await app.runtime.store.database.read(reservations) == []
    assert (charge.output, outcomes(charge)) == ("charged", ["failed", "failed", "succeeded"])
    assert (pack.progress.done, ship.output, len(ship.junctions)) == (2, [1000, 1001], 2)
    assert behind.waiting_on == over_limit.id


async def test_the_shell_lines_change_the_jobs_that_they_name(shop, served, sqlite_url):
    app = shop.app
    app.settings = Settings(database_url=sqlite_url, api_keys=API_KEYS)
    async with served(app) as client:
        await ended(app, await app.enqueue("orders.charge", {"customer": "ada", "items": 0}))
        await app.enqueue("ledger.post", {"customer": "ada"}, delay=3600)
        environment = os.environ | {"SHUNTER_URL": f"http://127.0.0.1:{client.port}", "SHUNTER_API_KEY": "operator-key"}
        printed = await asyncio.to_thread(subprocess.check_output, ["sh", "-ec", examples("sh")], env=environment)
    answers = [json.loads(line) for line in printed.splitlines()]
    assert [(answer["matched"], answer["changed"]) for answer in answers] == [(1, 0), (0, 0), (1, 1), (1, 1)]
