import asyncio
from contextlib import suppress

import pytest

from shunter.core.background import PeriodicTask
from shunter.errors import Unavailable
from tests.support.waiting import eventually
from tests.worker.support import ended, for_ever


@pytest.fixture
def no_pauses(monkeypatch):
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(min(seconds, 0.005)))


@pytest.mark.parametrize(
    ("fault", "unhealthy"), [(ValueError, True), (asyncio.CancelledError, True), (Unavailable, False)]
)
async def test_a_service_is_started_again_and_is_unhealthy_only_while_it_keeps_crashing(
    no_pauses, caplog, fault, unhealthy
):
    health = []

    async def step():
        health.append(service.healthy)
        if len(health) <= 6:
            raise fault

    service = PeriodicTask("chore", step, 0.001)
    task = asyncio.create_task(service.run())
    await eventually(lambda: len(health) >= 8)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()
    assert health[:8] == [True] * 5 + [not unhealthy] * 2 + [True]
    assert ("The background service chore failed" in caplog.text) == unhealthy


async def test_a_service_stops_even_if_its_step_swallows_the_cancellation():
    async def step():
        with suppress(asyncio.CancelledError):
            await for_ever()

    task = asyncio.create_task(PeriodicTask("chore", step, 3600).run())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=20)
    assert task.cancelled()


async def test_a_worker_that_keeps_crashing_fails_healthz_and_loses_no_result(app, served, no_pauses):
    @app.train("break")
    async def break_the_worker() -> str:
        app.runtime.store.database.queue.exchange = None
        return "kept"

    async def health_is(status):
        return (await client(None).get("/healthz")).status_code == status

    async with served(app) as client:
        accepted = await app.enqueue("break")
        await eventually(lambda: health_is(503))
        del app.runtime.store.database.queue.exchange
        await eventually(lambda: health_is(200))
        job = await ended(app, accepted)
    assert (job.output, job.attempt) == ("kept", 1)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
async def test_a_process_whose_lease_thread_has_died_is_unhealthy(app):
    async with app.running():
        assert app.runtime.healthy
        app.runtime.worker.lease._on_tick = None
        await eventually(lambda: not app.runtime.healthy)
