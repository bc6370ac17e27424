import asyncio

import pytest
from sqlalchemy import select

from shunter.maintenance.tenant_backfill import TenantBackfill
from shunter.store.tables import jobs, queue
from tests.support.waiting import eventually
from tests.upgrades.test_from_0_1_0 import new_app

pytestmark = pytest.mark.slow

ALICE, BOB = "api_key:alice", "api_key:bob"


async def test_jobs_of_the_released_code_get_their_principal_oldest_first_across_restarts(
    empty_url, released_path, tmp_path, start, monkeypatch
):
    env = {"PYTHONPATH": released_path, "UPGRADE_FOLDER": str(tmp_path)}
    old = await asyncio.to_thread(start("serve", "tests.upgrades.trains:app", env=env, database_url=empty_url).ready)

    def enqueue(caller, train="paused"):
        return old.client(caller).post(f"/v1/trains/{train}/enqueue", json={}).raise_for_status().json()["id"]

    async def tenants_in(table):
        rows = await app.runtime.store.database.read(select(table.c.tenant).order_by(table.c.seq))
        return [row.tenant for row in rows]

    async def all_copied():
        return None not in await tenants_in(jobs) and " " not in await tenants_in(queue)

    async def switched_off(_):
        pass

    old.client("operator").post("/v1/trains/paused/pause").raise_for_status()
    assert old.client("bob").get(f"/v1/jobs/{enqueue('bob', 'echo')}?wait=30").json()["state"] == "succeeded"
    for caller in ("alice", "bob") * 3:
        enqueue(caller)

    monkeypatch.setattr("shunter.maintenance.tenant_backfill._BATCH", 2)
    step = TenantBackfill.step
    monkeypatch.setattr(TenantBackfill, "step", switched_off)
    async with new_app(empty_url, tmp_path).running(worker=False) as app:
        await step(TenantBackfill(app.runtime.store.database, app.runtime.store.notifier))
        assert await tenants_in(queue) == [ALICE, BOB, *" " * 4]
        assert await tenants_in(jobs) == [BOB, ALICE, *[None] * 5]

    monkeypatch.setattr(TenantBackfill, "step", step)
    async with new_app(empty_url, tmp_path).running(worker=False) as app:
        await eventually(all_copied)
        enqueue("bob")
        await eventually(all_copied)
        assert await tenants_in(queue) == [*[ALICE, BOB] * 3, BOB]
        assert await tenants_in(jobs) == [BOB, *[ALICE, BOB] * 3, BOB]
        backfill = TenantBackfill(app.runtime.store.database, app.runtime.store.notifier)
        assert await backfill.step() is not None
        await asyncio.to_thread(old.terminate)
        assert await backfill.step() is None
