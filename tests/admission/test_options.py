"""Priorities, delays and times, and what a 202 means."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from shunter import Item
from shunter.errors import InvalidRequest
from tests.support.hooks import OPERATOR, add_note, do_nothing, drain, ended, flush_note, jobs, train
from tests.support.wire import problem


async def test_jobs_start_by_priority_then_age_with_run_now_ahead_of_all(make_app, served):
    app = make_app(worker_concurrency=1)
    async with served(app, worker=False) as client:
        post = client("operator").post
        await post("/v1/trains/plain/enqueue", json={"text": "low"})
        await post("/v1/trains/plain/enqueue?priority=31", json={"text": "top"})
        await post("/v1/trains/plain/enqueue-batch", json=[{"input": {"text": t}, "priority": 5} for t in "ab"])
        await app.enqueue("plain", {"text": "c"}, priority=5, principal=OPERATOR)
        await post("/v1/trains/plain/run-now", json={"text": "now"})
        await drain(app)
    assert app.ran == ["now", "top", "a", "b", "c", "low"]


async def test_a_delayed_job_starts_when_it_is_due_and_not_at_a_poll(make_app, served):
    app = make_app(poll_interval=3600)
    async with served(app) as client:
        await app.enqueue("plain", {"text": "tomorrow"}, delay=timedelta(days=1))
        await ended(app, await app.enqueue("plain", {"text": "overdue"}, scheduled_at="2001-01-01"))
        accepted = await client().post("/v1/trains/plain/enqueue?delay=0.15", json={"text": "soon"})
        job = (await client().get(accepted.headers["location"], params={"wait": 30})).json()
    created, due, started = (datetime.fromisoformat(job[f"{at}_at"]) for at in ("created", "scheduled", "started"))
    assert (due - created).total_seconds() == pytest.approx(0.15, abs=0.001) and started >= due
    assert app.ran == ["overdue", "soon"]


async def test_a_time_without_an_offset_is_utc(app, served):
    spellings = ["2090-01-31T08:00:00", "2090-01-31 08:00", "2090-01-31t08:00z", "2090-01-31T13:30:00+05:30"]
    async with served(app) as client:
        for spelling in spellings:  # as typed, so the plus arrives as a space
            await client().post(f"/v1/trains/plain/enqueue?scheduled_at={spelling}")
        await client().post("/v1/trains/plain/enqueue-batch", json=[{"scheduled_at": s} for s in spellings])
        await app.enqueue("plain", scheduled_at=datetime.fromisoformat(spellings[0]))
        assert [job.scheduled_at for job in await jobs(app)] == [datetime(2090, 1, 31, 8, tzinfo=UTC)] * 9


async def test_an_unknown_or_out_of_range_option_is_refused_by_name(app, served):
    wrong = [
        *({"priority": value} for value in (-1, 32, 1.5, "high", "", True)),
        *({"delay": value} for value in (-1, "nan", "inf", 1e300, "5s")),
        *({"scheduled_at": value} for value in ("tomorrow", "01/02/2030", "0001-01-01T00:00+01:00", "9999-12-31", 5)),
        {"delay": 1, "scheduled_at": "2030-01-01"},
        {"prioirty": 1},
    ]
    async with served(app) as client:
        post = client("operator").post
        items = (await post("/v1/trains/plain/enqueue-batch", json=wrong)).json()["results"]
        for options, item in zip(wrong, items, strict=True):
            answer, name = await post("/v1/trains/plain/enqueue", params=options), next(iter(options))
            assert problem(answer) == (422, "invalid_request") == (item["error"]["status"], item["error"]["code"])
            assert name in answer.json()["detail"] and name in item["error"]["detail"]
            with pytest.raises(InvalidRequest, match=name):
                await app.enqueue("plain", **options)
        for route in ("enqueue?delay=1&delay=2", "run?priority=1", "run-now?delay=1", "enqueue-batch?priority=1"):
            assert problem(await post(f"/v1/trains/plain/{route}", content=b"[]")) == (422, "invalid_request")
        for keys in (["k" * 256], [""], ["a", "b"]):
            answer = await post("/v1/trains/plain/enqueue", headers=[("Idempotency-Key", key) for key in keys])
            assert problem(answer) == (422, "invalid_request")
        assert await jobs(app) == []


async def test_an_items_own_time_replaces_the_one_that_the_call_gives_to_all(app):
    async with app.running(worker=False):
        await app.enqueue_many("plain", [{}, Item({}, scheduled_at="2090-01-01")], delay=60, priority=2)
        shared, own = await jobs(app)
    assert (shared.scheduled_at - shared.created_at).total_seconds() == pytest.approx(60)
    assert (own.scheduled_at.year, own.priority) == (2090, 2)


async def test_no_enqueue_is_answered_before_its_commit(make_app, served):
    app, blocker = make_app(), make_app()
    hooks = {"empty": do_nothing, "add": add_note, "flush": flush_note}
    for name, hook in hooks.items():
        train(app, name, hook=hook)
    train(app, "deferring", hook=do_nothing, defer=True)
    async with served(app, worker=False) as client, blocker.running(worker=False):
        database = blocker.runtime.store.database
        async with database.transaction() as link:
            if not database.single_writer:
                await link.driver.execute("LOCK TABLE shunter_jobs IN SHARE MODE")
            posts = [
                asyncio.create_task(client().post(f"/v1/trains/{name}/enqueue", json={"text": name}))
                for name in ("plain", "deferring", *hooks)
            ]
            assert not (await asyncio.wait(posts, timeout=0.25))[0]
        answers = await asyncio.gather(*posts)
        assert {answer.json()["id"] for answer in answers} == {
            str(job.id) for job in await jobs(blocker, state="queued")
        }

        async with app.runtime.store.database.hot.borrow() as link:
            durability = "PRAGMA synchronous" if database.single_writer else "SHOW synchronous_commit"
            assert (await link.sql.exec_driver_sql(durability)).scalar() in (2, "on")
