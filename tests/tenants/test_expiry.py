from datetime import timedelta

import pytest

from shunter import Item
from shunter.errors import InvalidRequest
from shunter.testing import Sandbox
from tests.support.hooks import Gate, drain, ended, jobs, train
from tests.tenants.support import ask


async def test_jobs_expire_with_no_worker_during_a_pause_and_behind_a_subject(app):
    gate = Gate()
    train(app, "unserved", expires_in=0.05)
    train(app, "paused", expires_in=0.05)
    train(app, "keyed", keyed=True, work=gate)
    async with app.running(trains=["paused", "keyed"]):
        await app.pause("paused")
        _, behind, last = await app.enqueue_many(
            "keyed", [ask("first", "s"), Item(ask("late", "s"), expires_in=0.05), ask("last", "s")]
        )
        for job in (await app.enqueue("unserved"), await app.enqueue("paused"), behind):
            job = await ended(app, job)
            assert (job.state, job.cancel_reason, job.attempt) == ("cancelled", "expired", 0)
        gate.open()
        await ended(app, last)
    assert app.ran == ["first", "last"]


async def test_it_counts_from_when_the_job_is_due_and_an_enqueues_own_replaces_the_trains(app, served):
    train(app, "codes", expires_in=100)
    async with served(app, worker=False) as client:
        await app.enqueue("codes", ask("late"))
        await app.enqueue("codes", ask("late"), delay=30)
        await app.enqueue("codes", ask("delayed"), delay=100)
        await app.enqueue("codes", ask("patient"), expires_in=timedelta(seconds=200))
        await client().post("/v1/trains/plain/enqueue?expires_in=20", json=ask("late"))
        await client().post("/v1/trains/plain/enqueue-batch", json=[{"input": ask("late"), "expires_in": 20}])
        await Sandbox(app).advance(150)
        await drain(app)
        assert (sorted(app.ran), len(await jobs(app, state="cancelled"))) == (["delayed", "patient"], 4)
        for bad in (0, -1, "soon", float("inf"), True):
            with pytest.raises(InvalidRequest, match="expires_in"):
                await app.enqueue("codes", expires_in=bad)


async def test_a_retry_does_not_expire_and_a_requeue_gets_the_trains_time_anew(app):
    async def fail(input, ctx):
        raise OSError

    train(app, "codes", expires_in=100, work=fail, retries=1, backoff=1000)
    async with app.running(worker=False):
        job = await app.enqueue("codes")
        await drain(app)
        again = await app.requeue(job.id)
        await Sandbox(app).advance(101)
        assert (len(app.ran), (await ended(app, again)).cancel_reason) == (2, "expired")


async def test_expired_jobs_spend_no_rate_even_if_a_claim_comes_first(app, monkeypatch):
    async def too_slow(_):
        pass

    monkeypatch.setattr("shunter.maintenance.expirer.Expirer.step", too_slow)
    train(app, "codes", rate=(1, 3600), tenant_rate=(1, 3600))
    async with app.running(worker=False):
        await app.enqueue_many("codes", [ask("late")] * 3, expires_in=0.001)
        wanted = await app.enqueue("codes", ask("wanted"))
    async with app.running():
        assert (await app.job(wanted.id, wait=10)).state == "succeeded"
    assert app.ran == ["wanted"]
