"""What the queue's gauges count as waiting, and as a reason for more workers."""

import re

import pytest
from sqlalchemy import update

from shunter.store.records import Stage
from shunter.store.tables import queue
from tests.support.waiting import eventually
from tests.worker.support import Note, for_ever, running


async def gauges(app):
    """Each of the train's gauges by its state, or else by its name."""
    found = re.findall(r'shunter_(\w+)\{(?:state="(\w+)",)?train="t"\} (\S+)', (await app.runtime.scrape()).decode())
    return {state or name: float(value) for name, state, value in found}


async def wanted(app, slots):
    async def is_reported():
        return (await gauges(app))["slots_wanted"] == slots

    await eventually(is_reported)


def declare(app, **options):
    @app.train("t", **options)
    async def train(input: Note) -> None:
        await for_ever()

    return app


async def test_a_delayed_job_that_is_due_is_waiting_though_no_worker_is_up(app):
    async with declare(app).running(worker=False):
        await app.enqueue("t", delay=3600)
        await app.enqueue("t", delay=7200)
        before = await gauges(app)
        await app.runtime.store.database.write(update(queue).values(due_at=queue.c.due_at - 4500))
        await wanted(app, 1)
        after = await gauges(app)
    assert [before[name] for name in ("scheduled", "ready", "slots_wanted", "queue_oldest_age_seconds")] == [2, 0, 0, 0]
    assert [after[name] for name in ("scheduled", "ready")] == [1, 1]
    assert after["queue_oldest_age_seconds"] == pytest.approx(900, abs=60)


async def test_an_unreadable_job_has_a_state_of_its_own_and_is_waiting(app):
    async with declare(app).running(worker=False):
        await app.enqueue("t")
        leaving = update(queue).values(stage=Stage.UNREADABLE.value, due_at=queue.c.due_at - 900)
        await app.runtime.store.database.write(leaving)
        found = await gauges(app)
    assert (found["unreadable"], found["ready"], found["slots_wanted"]) == (1, 0, 1)
    assert found["queue_oldest_age_seconds"] >= 900


@pytest.mark.parametrize(
    ("options", "without_worker", "with_one_slot"),
    [({}, 5, 5), ({"concurrency": 2}, 2, 2), ({"rate": (3, 3600)}, 3, 3), ({"rate": (1, 10)}, 1, 2)],
)
async def test_no_slot_is_wanted_for_a_job_that_a_limit_or_a_pause_holds_back(
    make_app, options, without_worker, with_one_slot
):
    async with declare(make_app(), **options).running(worker=False) as app:
        first, *_ = [await app.enqueue("t") for _ in range(5)]
        assert (await gauges(app))["slots_wanted"] == without_worker
        async with declare(make_app(worker_concurrency=1), **options).running():
            await running(app, first)
            await wanted(app, with_one_slot)
            await app.pause("t")
            await wanted(app, 1)
