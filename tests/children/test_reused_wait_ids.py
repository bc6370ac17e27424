"""A failover that loses commits gives a wait's id out a second time."""

from sqlalchemy import select, update

from shunter import RunContext
from shunter.store.tables import child_waits, queue
from shunter.testing import sandbox


async def test_a_parents_end_spares_another_jobs_child_that_names_the_same_wait(app, database_url):
    @app.train("child")
    async def child() -> None: ...

    @app.train("parent")
    async def parent(ctx: RunContext) -> None:
        await ctx.call(child)

    async with sandbox(app, database_url=database_url) as box:
        await app.pause(child)
        cancelled, other = await app.enqueue(parent), await app.enqueue(parent)
        await box.drain()
        database = app.runtime.store.database
        [(wait,)] = await database.read(select(child_waits.c.id).order_by(child_waits.c.seq).limit(1))
        await database.write(update(queue).where(queue.c.train == "child").values(awaited_by=wait))
        await app.cancel(cancelled.id)
        await box.drain()
        states = {job.parent_id: job.state for job in await box.jobs("child")}
    assert states == {cancelled.id: "cancelled", other.id: "queued"}
