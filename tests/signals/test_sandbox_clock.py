from datetime import timedelta

import pytest
from pydantic import BaseModel

from shunter import Debounce, RunContext, Signal
from shunter.testing import sandbox

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
go = Signal("go")


class Work(BaseModel):
    shop: str = "a"
    number: int = 0


@pytest.fixture
def ran():
    return []


@pytest.fixture
async def queue(app, database_url, ran):
    async def record(input: Work) -> int:
        ran.append((input.shop, input.number))
        return input.number

    app.train("plain", tenant=lambda input: input.shop)(record)
    app.train("rated", tenant=lambda input: input.shop, tenant_rate=(1, HOUR), rate=(100, HOUR))(record)
    app.train("debounced", debounce=Debounce(key=lambda input: input.shop, wait=2 * HOUR, longest=3 * HOUR))(record)

    @app.train("sleeps")
    async def sleeps(input: Work, ctx: RunContext) -> None:
        ran.append("began")
        await ctx.sleep(input.number)
        ran.append(input.number)

    @app.train("waits", signals=[go])
    async def waits(input: Work, ctx: RunContext) -> str:
        try:
            await ctx.wait_for(go, timeout=input.number * DAY or None)
        except TimeoutError:
            return "timed out"
        return "signalled"

    @app.train("calls")
    async def calls(input: Work, ctx: RunContext) -> list[int]:
        return await ctx.map("plain", [Work(number=number) for number in range(input.number)])

    async with sandbox(app, database_url=database_url) as queue:
        yield queue


async def outcomes(queue):
    return [job.output or job.cancel_reason or job.state for job in await queue.jobs()]


async def test_every_wait_suspends_and_sleeps_end_in_their_order(app, queue, ran):
    await app.enqueue("sleeps", Work(number=0))
    await queue.drain()
    assert ran == ["began", "began", 0]
    for seconds in (90_000, 30_000):
        await app.enqueue("sleeps", Work(number=seconds))
    await app.enqueue("plain", delay=60_000)
    await queue.drain()
    assert [step for step in ran[3:] if step != "began"] == [30_000, ("a", 0), 90_000]


async def test_drain_skips_timeouts_and_leaves_a_wait_that_has_none(app, queue):
    await app.enqueue("waits", Work(number=3))
    patient = await app.enqueue("waits")
    await queue.drain()
    await queue.advance(36_000 * DAY)
    await queue.drain()
    assert await outcomes(queue) == ["timed out", "queued"]
    assert (await app.job(patient.id)).waiting_for.until is None
    await app.signal(patient, go)
    await queue.drain()
    assert await outcomes(queue) == ["timed out", "signalled"]


async def test_advance_decides_between_a_signal_and_its_timeout(app, queue):
    in_time, late, never = [await app.enqueue("waits", Work(number=3)) for _ in range(3)]
    await queue.drain(due_only=True)
    await queue.advance(2 * DAY)
    await queue.drain(due_only=True)
    assert await outcomes(queue) == ["queued"] * 3
    await app.signal(in_time, go)
    await queue.advance(2 * DAY)
    await app.signal(late, go)
    await queue.drain(due_only=True)
    assert await outcomes(queue) == ["signalled", "timed out", "timed out"]
    assert (await app.job(never.id)).attempt == 1


async def test_children_wake_their_parent_before_any_time_passes(app, queue):
    parent = await app.enqueue("calls", Work(number=3))
    await queue.drain(due_only=True)
    assert (await app.job(parent.id)).output == [0, 1, 2]


async def test_the_clock_covers_a_tenants_rate(app, queue, ran):
    await app.enqueue_many("rated", [Work(number=number) for number in range(4)] + [Work(shop="b")])
    await queue.drain(due_only=True)
    assert sorted(ran) == [("a", 0), ("b", 0)]
    await queue.advance(HOUR)
    await queue.drain(due_only=True)
    assert ran[2:] == [("a", 1)]
    await queue.drain()
    assert ran[3:] == [("a", 2), ("a", 3)]


async def test_the_clock_covers_a_debounce_and_its_longest(app, queue, ran):
    for number in (1, 2, 3):
        await app.enqueue("debounced", Work(number=number))
        await queue.drain(due_only=True)
        assert ran == []
        await queue.advance(HOUR)
    await queue.drain(due_only=True)
    assert await outcomes(queue) == ["superseded", "superseded", 3]


async def test_jobs_expire_as_time_passes(app, queue):
    await app.enqueue("plain", Work(number=1), expires_in=HOUR)
    await app.enqueue("plain", Work(number=2), expires_in=HOUR, delay=DAY)
    await queue.advance(2 * HOUR)
    assert await outcomes(queue) == ["expired", "queued"]
    await app.enqueue_many("rated", [Work(number=3), Work(number=4)], expires_in=HOUR / 2)
    await queue.drain()
    assert await outcomes(queue) == ["expired", 2, 3, "expired"]


async def test_drain_leaves_the_jobs_of_a_paused_tenant(app, queue, ran):
    await app.enqueue("rated")
    await queue.drain()
    await app.set_tenant("a", paused=True)
    for train in ("plain", "rated"):
        await app.enqueue_many(train, [Work(number=1), Work(shop="b")])
    await app.enqueue("plain", Work(number=2), delay=DAY)
    await queue.drain(timeout=10)
    assert ran == [("a", 0), ("b", 0), ("b", 0)]
    await app.set_tenant("a", paused=False)
    await queue.drain()
    assert len(ran) == 6


async def test_the_clock_does_not_go_back(queue):
    with pytest.raises(ValueError, match="moves forward"):
        await queue.advance(-HOUR)
