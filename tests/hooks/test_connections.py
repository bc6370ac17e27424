"""Neither runs nor one principal can take all of the hooks' connections. SQLite has only one to give."""

import asyncio

import pytest

from tests.support.hooks import ALICE, BOB, Gate, Note, flush_note, hook_of, notes, run_of, train

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


async def test_runs_that_hold_sessions_leave_the_hooks_their_connections(make_app):
    app, gate = make_app(hook_pool_size=2), Gate()
    train(app, "hooked", hook=flush_note)

    @run_of(app, "slow")
    async def _(input, ctx):
        async with app.session() as session:
            await session.get(Note, 1)
            await gate(input, ctx)

    async with app.running():
        await app.enqueue_many("slow", [{}] * 2)
        runs = asyncio.gather(*(app.run("slow") for _ in range(3)))
        await gate.reached(2)
        await app.enqueue("hooked", {"text": "a"})
        assert await notes(app) == ["a"]
        gate.open()
        await runs


async def test_one_principals_slow_hooks_get_most_connections_and_leave_some_for_others(make_app):
    app, gate = make_app(hook_pool_size=5), Gate()
    train(app, "quick", hook=flush_note)

    @hook_of(app, "slow")
    async def _(input, ctx):
        await flush_note(input, ctx)
        await gate(input, ctx)

    async with app.running(worker=False):
        slow = asyncio.create_task(app.enqueue_many("slow", [{"text": str(n)} for n in range(12)], principal=ALICE))
        await gate.reached(4)
        await app.enqueue("quick", {"text": "bob"}, principal=BOB)
        assert (await notes(app), gate.waiting) == (["bob"], 4)
        gate.open()
        assert len(await slow) == 12
