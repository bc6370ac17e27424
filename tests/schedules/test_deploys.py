"""Schedules while replicas with different code run side by side."""

from itertools import permutations

import pytest
from pydantic import BaseModel
from sqlalchemy import select, update

from shunter.core.principal import Caller
from shunter.store.tables import jobs, schedules
from shunter.testing import sandbox

TIMINGS = {"every": 3600, "cron": "0 * * * *", "after": "parent"}


class Scope(BaseModel):
    region: str = "eu"


def declaring(app, train="report", input=None, **timing):
    async def run(input: Scope) -> str:
        return input.region

    for name in ("report", "audit", "parent"):
        app.train(name)(run)
    app.schedule("parent", "parent", every=10**9)
    if timing:
        app.schedule("clock", train, input, **timing)
    return app


async def make_due(app, queue, kind):
    if kind == "after":
        await app.trigger("parent")
    else:
        turning_back = update(schedules).where(schedules.c.name == "clock").values(mark=schedules.c.mark - 3601)
        await app.runtime.store.database.write(turning_back)
    await queue.drain()


async def fired(app, queue):
    """Lets this replica fire, and gives the train and output of all the schedule's jobs."""
    await app.runtime.schedules.fire_due(await app.runtime.store.schedules.statuses())
    await queue.drain()
    return [(job.train, job.output) for job in await queue.jobs() if job.principal == "schedule:clock"]


async def shown(app):
    info, _ = await app.runtime.schedules.list(Caller(None))
    return {kind: value for kind in TIMINGS if (value := getattr(info, kind))}


@pytest.mark.parametrize(("before", "after"), list(permutations(TIMINGS, 2)))
async def test_a_changed_timing_takes_over_when_the_last_old_replica_leaves(make_app, database_url, before, after):
    old, restarted = (declaring(make_app(), **{before: TIMINGS[before]}) for _ in "12")
    new = declaring(make_app(), **{after: TIMINGS[after]})
    old_running = sandbox(old, database_url=database_url)
    old_queue = await old_running.__aenter__()
    async with sandbox(new, database_url=database_url) as queue:
        try:
            assert await shown(new) == {before: TIMINGS[before]}
            for paused in (True, False):
                await new.runtime.schedules.set_paused("clock", paused, Caller(None))
            await make_due(new, queue, before)
            assert await fired(new, queue) == []
            assert len(await fired(old, old_queue)) == 1
        finally:
            await old_running.__aexit__(None, None, None)

        async with sandbox(restarted, database_url=database_url) as restarted_queue:
            assert await shown(restarted) == {after: TIMINGS[after]}
            assert len(await fired(new, queue)) == 1, "it starts afresh"
            await make_due(restarted, restarted_queue, after)
            assert len(await fired(restarted, restarted_queue)) == 1
            assert len(await fired(new, queue)) == 2


@pytest.mark.parametrize(
    ("change", "job"), [({"input": {"region": "us"}}, ("report", "us")), ({"train": "audit"}, ("audit", "eu"))]
)
async def test_a_changed_input_or_train_takes_over_likewise_and_loses_no_tick(make_app, database_url, change, job):
    old, new = declaring(make_app(), every=3600), declaring(make_app(), every=3600, **change)
    async with sandbox(old, database_url=database_url) as queue:
        async with sandbox(new, database_url=database_url) as new_queue:
            await make_due(old, queue, "every")
            assert await fired(new, new_queue) == []
            assert await fired(old, queue) == [("report", "eu")]
        await make_due(old, queue, "every")
    async with sandbox(new, database_url=database_url) as queue:
        assert await fired(new, queue) == [("report", "eu"), job]
        models = await new.runtime.store.database.read(select(jobs.c.model).distinct())
    assert models == [(new.trains["report"].input.fingerprint,)]


@pytest.mark.parametrize("timing", [{}, {"every": 5}])
async def test_a_replica_that_lacks_or_differs_on_a_schedule_does_not_silence_it(make_app, database_url, timing):
    app = declaring(make_app(), every=3600)
    async with sandbox(app, database_url=database_url) as queue:
        await make_due(app, queue, "every")
        async with sandbox(other := declaring(make_app(), **timing), database_url=database_url) as other_queue:
            assert await fired(other, other_queue) == []
        assert len(await fired(app, queue)) == 1


async def test_a_dependent_that_the_first_release_left_with_a_time_runs_again(make_app, database_url):
    app = declaring(make_app(), after="parent")
    async with sandbox(app, database_url=database_url):
        broken = update(schedules).where(schedules.c.name == "clock").values(rule="after parent False", mark=1.8e9)
        await app.runtime.store.database.write(broken)
    async with sandbox(app, database_url=database_url) as queue:
        await make_due(app, queue, "after")
        assert len(await fired(app, queue)) == 1
