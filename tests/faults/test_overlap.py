"""A run that cannot be stopped ends with its process before the job is given to another worker."""

import asyncio

import pytest

from shunter import App, Settings
from tests.apps import overlapping
from tests.faults.support import LEASE
from tests.support.waiting import eventually
from tests.worker.support import ended

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture
def outlive_the_lease(start):
    async def run(url, workers_url, train, holds_the_gil, once_running=lambda: None):
        """Gives the first worker, once the job's second attempt has found it gone."""
        worker = start("worker", "tests.apps.overlapping:app", database_url=workers_url, lease=LEASE)
        await asyncio.to_thread(worker.ready)

        def replica():
            settings = Settings(database_url=url, lease=LEASE)
            return overlapping.register(App(settings), lambda: worker.popen.poll() is not None)

        async with replica().running(worker=False) as app:
            job = await app.enqueue(train, {"holds_the_gil": holds_the_gil})
            await eventually(lambda: "The first attempt runs." in worker.log)
            once_running()
            async with replica().running():
                assert (await ended(app, job)).output is True
        return worker

    return run


@pytest.mark.parametrize("train", ["keyed", "limited"])
async def test_a_train_that_holds_the_gil_past_the_lease_overlaps_no_second_run(outlive_the_lease, database_url, train):
    worker = await outlive_the_lease(database_url, database_url, train, holds_the_gil=True)
    assert worker.popen.returncode == 1 and "overlapping.py" in worker.log


async def test_a_thread_under_a_concurrency_limit_does_not_outlive_a_lost_lease(outlive_the_lease, postgres_url, proxy):
    worker = await outlive_the_lease(postgres_url, proxy.url, "limited", holds_the_gil=False, once_running=proxy.cut)
    assert worker.popen.returncode == 70 and "concurrency limit" in worker.log
