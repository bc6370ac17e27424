"""The list of tenants, their settings, and their turns in a real worker."""

import asyncio

import pytest
from sqlalchemy import select

from shunter.errors import InvalidRequest
from shunter.store.tables import tenants
from shunter.testing import Sandbox
from tests.support.hooks import Gate, drain, ended, train
from tests.support.waiting import eventually
from tests.tenants.support import ask, tenant_in


async def test_tenants_are_listed_deepest_first_and_each_once_while_depths_change(app):
    gate = Gate()
    train(app, "sync", tenant=tenant_in)
    train(app, "busy", tenant=tenant_in, work=gate)
    async with app.running(trains=["busy"]):
        store = app.runtime.store.tenants
        await app.enqueue_many("sync", [ask(name) for name in "bbbäaä"])
        await app.enqueue("sync", ask("later"), delay=1000)
        await app.enqueue_many("busy", [ask("b"), ask("running")])
        await app.enqueue("plain")
        await gate.reached(2)
        await store.put("idle", weight=4)
        await store.put("b", paused=True)
        await Sandbox(app).advance(100)
        listed = (page := await store.page(2)).items
        await app.enqueue_many("sync", [ask("a")] * 5)
        while page.next_cursor:
            listed += (page := await store.page(2, page.next_cursor)).items
        assert [(t.name, t.depth, t.running, round(t.oldest_wait, -2), t.weight, t.paused) for t in listed] == [
            ("b", 3, 1, 100, 1, True),
            ("ä", 2, 0, 100, 1, False),
            ("a", 1, 0, 100, 1, False),
            ("later", 1, 0, 0, 1, False),
            ("idle", 0, 0, 0, 4, False),
            ("running", 0, 1, 0, 1, False),
        ]
        assert (await store.page(1)).items[0].name == "a"
        for cursor in ("", "7", "ä", "W10"):
            with pytest.raises(InvalidRequest, match="cursor"):
                await store.page(1, cursor)


async def test_a_paused_tenant_waits_until_it_is_resumed_and_default_settings_leave_no_row(make_app):
    app = make_app(poll_interval=60)
    train(app, "sync", tenant=tenant_in)
    async with app.running():
        store = app.runtime.store
        await store.tenants.put("a", weight=1000)
        assert (await store.tenants.put("a", paused=True)).weight == 1000
        held, other = await app.enqueue_many("sync", [ask("a"), ask("b")])
        await ended(app, other)
        assert app.ran == ["b"]
        await store.tenants.put("a", 1, False)
        assert (await ended(app, held)).state == "succeeded"
        for name, weight in [("a", 0), ("a", 1001), ("a", 1.5), ("a", True), (" ", 2), ("a\0", 2), ("a" * 513, 2)]:
            with pytest.raises(InvalidRequest):
                await store.tenants.put(name, weight)
        assert await store.database.read(select(tenants)) == []


async def test_slots_go_round_in_proportion_to_the_weights(make_app):
    app = make_app(worker_concurrency=1)
    train(app, "sync", tenant=tenant_in)
    async with app.running(worker=False):
        await app.runtime.store.tenants.put("a", weight=3)
        await app.enqueue_many("sync", [ask("a")] * 30 + [ask("b")] * 30)
        await drain(app)
    assert 7 <= app.ran[:32].count("b") <= 9


@pytest.mark.slow
async def test_a_tenant_with_one_job_gets_one_of_the_next_few_slots_behind_a_backlog_of_short_jobs(make_app):
    """It counts claims and starts, since how many jobs start while a claim is under way depends on the machine."""

    async def work(input, ctx):
        await asyncio.sleep(0.003)

    def note_claim(claimed, **options):
        if claimed:
            claims.append(({job.tenant for job in claimed}, len(app.ran)))
        return add(claimed, **options)

    app, claims = make_app(worker_concurrency=10), []
    train(app, "sync", tenant=tenant_in, work=work)
    async with app.running(worker=False):
        await app.enqueue_many("sync", [ask("big")] * 20_000)
    async with app.running():
        slots = app.runtime.worker.slots
        add, slots.add = slots.add, note_claim
        for name in "azbyc":
            await eventually(lambda: slots.waiting > slots.size)  # it has claimed ahead
            claims.clear()
            job = await app.enqueue("sync", ask(name))
            before = len(claims)
            await ended(app, job)
            [(claim, started)] = [(n, started) for n, (names, started) in enumerate(claims) if name in names]
            assert claim - before <= 2  # one claim may have been under way, and one may end on the other's turn
            assert app.ran.index(name) - started <= 2 * slots.size
        assert len(app.ran) < 20_000
