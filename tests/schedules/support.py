"""For the tests of schedules that callers put."""

from pydantic import BaseModel
from sqlalchemy import select, update

from shunter import Principal
from shunter.store.tables import caller_schedules, jobs
from tests.support.waiting import eventually

ALICE, BOB, OPERATOR = Principal("api_key:alice"), Principal("api_key:bob"), Principal("api_key:operator", "operator")
HOUR = 3600


class Shop(BaseModel):
    shop: str = "a"


def with_sync(app, name="sync", **options):
    @app.train(name, **options)
    async def sync(input: Shop) -> str:
        return input.shop

    return app


async def pass_time(seconds, *replicas):
    """Moves every schedule's times back, and wakes the replicas."""
    times = {name: caller_schedules.c[name] - seconds for name in ("due_at", "check_at", "restart_before")}
    await replicas[0].runtime.store.database.write(update(caller_schedules).values(times))
    for replica in replicas:
        replica.runtime.ticker.wakeup.set()


async def shown_when(app, condition, train="sync", id="s", principal=ALICE):
    async def shown():
        schedule = await app.get_schedule(train, id, principal=principal)
        return schedule if condition(schedule) else None

    return await eventually(shown)


async def tick(app, seconds=HOUR, **which):
    """Lets time pass, and gives the schedule once its tick has been handled."""
    ticks = app.runtime.metrics.caller_schedule_ticks
    before = sum(ticks.values())
    await pass_time(seconds, app)
    await eventually(lambda: sum(ticks.values()) > before)
    return await shown_when(app, bool, **which)


async def all_jobs(app):
    return await app.runtime.store.database.read(select(jobs).order_by(jobs.c.seq))
