import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from sqlalchemy import select, update

from shunter import Refused, Train
from shunter.errors import EnqueueRefused
from shunter.store.tables import queue
from shunter.testing import Sandbox
from tests.support.hooks import ALICE, BOB, OPERATOR, Ask, Gate, drain, ended, jobs, train
from tests.support.waiting import eventually
from tests.tenants.support import HOOKS, ask, batch, by_key, tenant_in


def waited(job):
    return round((job.scheduled_at - job.created_at).total_seconds())


async def test_the_last_input_runs_and_each_earlier_job_names_the_next_and_gets_its_on_end(app):
    told = []

    @app.train("index", debounce=by_key())
    class Index(Train[Ask, str]):
        async def run(self, input):
            return input.text

        async def on_end(self, input, job, ctx):
            told.append((job.cancel_reason, job.output))

    async with app.running(worker=False):
        made = [await app.enqueue("index", ask(f"/doc/{n}")) for n in range(3)]
        await drain(app)
        found = await jobs(app)
        assert app.runtime.metrics.finished["index", "cancelled"] == 2
    assert [(job.superseded_by, waited(job)) for job in found] == [(made[1].id, 1000), (made[2].id, 1000), (None, 1000)]
    assert sorted(told, key=str) == [("superseded", None), ("superseded", None), (None, "/doc/2")]


async def test_only_a_job_with_the_same_principal_train_tenant_and_key_is_superseded(app):
    for name in ("index", "other"):
        train(app, name, tenant=tenant_in, debounce=by_key())
    calls = [("index", "a/1", ALICE), ("index", "a/1", BOB), ("other", "a/1", ALICE), ("index", "b/1", ALICE)]
    calls += [("index", "a/2", ALICE), ("index", "a/", ALICE), ("index", "a/", ALICE), calls[0]]
    async with app.running(worker=False):
        for name, text, principal in calls:
            await app.enqueue(name, ask(text), principal=principal)
        found = await jobs(app)
    assert [job.state for job in found] == ["cancelled", *["queued"] * 7]
    assert waited(found[-2]) == 0


async def test_one_job_is_left_of_a_batch_and_of_enqueues_on_two_replicas(make_app):
    replicas = [make_app(), make_app()]
    for app in replicas:
        for number, options in enumerate(HOOKS.values()):
            train(app, f"t{number}", debounce=by_key(), keyed=number % 2, **options)
    async with replicas[0].running(worker=False) as app, replicas[1].running(worker=False):
        for name in (f"t{number}" for number in range(len(HOOKS))):
            await asyncio.gather(*(replicas[n % 2].enqueue(name, ask(f"{name}/a/{n}", "s")) for n in range(6)))
            assert len(await jobs(app, name, "queued")) == 1
            made = await batch(app, name, [ask(f"{name}/{key}/{n}", f"s{n % 2}") for n in range(6, 9) for key in "ab"])
            assert [job.id for job in await jobs(app, name, "queued")] == [job.id for job in made[-2:]]
            successors = {job.id: job.superseded_by for job in await jobs(app, name, "cancelled")}
            assert all(successors[old.id] == new.id for old, new in pairwise(made[::2]))
            assert len(set(successors.values())) == len(successors) == 10


async def test_a_refusal_a_repeat_a_requeue_and_a_run_supersede_nothing(app):
    async def refuse(input, ctx):
        if input.text.endswith("refused"):
            raise Refused

    async def enqueue_and_refuse(input, ctx):
        await ctx.enqueue("index", ask("/doc/undone"))
        raise Refused

    train(app, "index", debounce=by_key(), hook=refuse)
    train(app, "outer", hook=enqueue_and_refuse)
    async with app.running(worker=False):
        first = await app.enqueue("index", ask("/doc/first"), idempotency_key="first")
        last = await app.enqueue("index", ask("/doc/last"))
        for name in ("index", "outer"):
            with pytest.raises(EnqueueRefused):
                await app.enqueue(name, ask("/doc/refused"))
        assert (await app.enqueue("index", ask("/doc/first"), idempotency_key="first")).id == first.id
        requeued = await app.requeue(first.id)
        await app.run("index", ask("/doc/run"))
        now = await app.run_now("index", ask("/doc/now"), principal=OPERATOR)
        assert [job.id for job in await jobs(app, state="queued")] == [last.id, requeued.id, now.id]


async def test_a_job_that_a_hook_enqueues_supersedes_in_that_commit(app):
    async def enqueue_two(input, ctx):
        await ctx.enqueue_many("index", [ask("/doc/1"), ask("/doc/2")])

    train(app, "index", debounce=by_key())
    train(app, "outer", hook=enqueue_two)
    async with app.running(worker=False):
        await app.enqueue("index", ask("/doc/0"))
        await app.enqueue("outer")
        assert [job.input["text"] for job in await jobs(app, "index", "queued")] == ["/doc/2"]


async def test_a_staged_job_neither_supersedes_nor_is_superseded_until_its_hook_returns(app):
    gate = Gate()

    async def hook(input, ctx):
        if input.text.endswith("slow"):
            await gate(input, ctx)

    train(app, "index", debounce=by_key(), hook=hook, defer=True)
    async with app.running(worker=False):
        await app.enqueue("index", ask("/doc/first"))
        slow = asyncio.create_task(app.enqueue("index", ask("/doc/slow")))
        await gate.reached()
        assert [job.state for job in await jobs(app)] == ["queued", "staged"]
        quick = await app.enqueue("index", ask("/doc/quick"))
        gate.open()
        slow = await slow
        assert [job.superseded_by for job in await jobs(app)] == [quick.id, None, slow.id]


async def test_a_burst_is_due_no_later_than_longest_after_its_first_job(app):
    train(app, "index", debounce=by_key(wait=100, longest=250), expires_in=50)
    async with app.running(worker=False):
        clock, waits = Sandbox(app), []
        for number in range(4):
            waits.append(waited(await app.job((await app.enqueue("index", ask(f"/doc/{number}"))).id)))
            await clock.advance(0 if number == 3 else 90)
        [(due_at, expires_at)] = await app.runtime.store.database.read(select(*queue.c["due_at", "expires_at"]))
        await clock.drain(due_only=True)
        assert [round(wait, -1) for wait in waits] == [100, 100, 70, 0]
        assert (round(expires_at - due_at), app.ran) == (50, ["/doc/3"])
        assert waited(await app.job((await app.enqueue("index", ask("/doc/next burst"))).id)) == 100


async def test_a_job_is_never_due_before_the_time_that_its_caller_asked_for(app):
    train(app, "index", debounce=by_key(wait=100, longest=100))
    now = datetime.now(UTC)
    options = [{}, {"delay": 500}, {"delay": 5}, {"scheduled_at": now + timedelta(seconds=900)}, {"scheduled_at": now}]
    async with app.running(worker=False):
        for one in options:
            await app.enqueue("index", ask("/doc"), **one)
        assert [round(waited(job), -2) for job in await jobs(app)] == [100, 500, 100, 900, 100]


async def test_the_new_job_takes_the_old_ones_place_in_line_but_not_in_another_subject(make_app):
    app = make_app(worker_concurrency=1)
    train(app, "index", debounce=by_key(wait=10), keyed=True)
    inputs = [ask("/a/old"), ask("/b/old", "s"), ask("/c/old", "t"), ask("//other", "s")]
    async with app.running(worker=False):
        await app.enqueue_many("index", [*inputs, ask("/c/new", "s"), ask("/b/new", "s"), ask("/a/new")])
        await Sandbox(app).advance(10)
        await drain(app)
    assert app.ran == ["/a/new", "/b/new", "//other", "/c/new"]


async def test_a_job_that_has_started_is_not_superseded(app):
    async def fail_once(input, ctx):
        await gate(input, ctx)
        raise OSError

    gate = Gate()
    train(app, "index", debounce=by_key(wait=0.001), work=fail_once, retries=1, backoff=1000)
    async with app.running():
        await app.enqueue("index", ask("/doc/running"))
        await gate.reached()
        await app.enqueue("index", ask("/doc/waits for a retry"))
        await gate.reached(2)
        gate.open()
        await app.runtime.worker.until_idle(30)
        await app.enqueue("index", ask("/doc/last"), delay=1000)
        assert [(job.state, job.attempt) for job in await jobs(app)] == [("queued", 1), ("queued", 1), ("queued", 0)]


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
@pytest.mark.parametrize("starts", [True, False])
async def test_an_enqueue_that_meets_a_claim_supersedes_only_if_the_job_does_not_start(app, monkeypatch, starts):
    train(app, "index", debounce=by_key())
    async with app.running(worker=False):
        database, tries = app.runtime.store.database, []
        settle = database.queue.settle_in
        monkeypatch.setattr(database.queue, "settle_in", lambda *arguments: tries.append(1) or settle(*arguments))
        old = await app.enqueue("index", ask("/doc/old"))
        async with database.transaction() as claim:
            changes = {"attempt": 1, "worker": "other:1", "started_at": 1} if starts else {"attempt": 0}
            await claim.sql.execute(update(queue).values(changes))
            enqueue = asyncio.create_task(app.enqueue("index", ask("/doc/new")))
            await eventually(lambda: len(tries) > 1)
        new = await enqueue
        assert (await app.job(old.id)).superseded_by == (None if starts else new.id)
        await drain(app)
        assert (await ended(app, new)).state == "succeeded"
