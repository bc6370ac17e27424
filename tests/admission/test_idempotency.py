import asyncio
from contextlib import suppress
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from shunter import Refused
from shunter.errors import EnqueueRefused, InvalidInput, JobNotFound, Unavailable
from tests.support.hooks import Gate, add_note, drain, ended, flush_note, hook_of, jobs, notes, train
from tests.support.waiting import eventually
from tests.support.wire import problem, wire

KEY = {"Idempotency-Key": "order 17"}


async def test_a_repeat_gives_the_same_job_and_runs_neither_hook_nor_train_again(app, served):
    hooks = []

    async def hook(input, ctx):
        hooks.append(ctx.job_id)

    train(app, "keyed", keyed=True)
    train(app, "hooked", hook=hook)
    train(app, "deferring", hook=hook, defer=True)
    body, respelled = b'{"text":"a","subject":"s"}', b'{ "subject": "s",\n "text": "\\u0061" }'
    async with served(app, worker=False) as client:
        for name in ("plain", "keyed", "hooked", "deferring"):  # the key belongs to one train
            path = f"/v1/trains/{name}/enqueue"
            first = (await client().post(path, content=body, headers=KEY)).json()
            await drain(app)
            repeat = await client().post(f"{path}?priority=9", content=respelled, headers=KEY)
            assert (repeat.status_code, repeat.json()) == (202, {"id": first["id"], "state": "succeeded"})
            item = b'[{"input": %b, "idempotency_key": "order 17"}]' % body
            assert (await client().post(f"{path}-batch", content=item)).json()["results"] == [repeat.json()]

            conflict = await client().post(path, json={"text": "b", "subject": "s"}, headers=KEY)
            assert (problem(conflict), conflict.json()["job_id"]) == ((409, "idempotency_conflict"), first["id"])
        await drain(app)
        assert (len(hooks), app.ran) == (2, ["a"] * 4)

        await client("bob").post(path, content=body, headers=KEY)  # and to one principal
        assert len(await jobs(app)) == 5


async def test_a_key_belongs_to_the_route_that_used_it_first(app, served):
    routes = ("enqueue", "run", "run-now")
    async with served(app) as client:
        for first in routes:
            send = {"json": {"text": first}, "headers": {"Idempotency-Key": first}}
            original = (await client("operator").post(f"/v1/trains/plain/{first}", **send)).json()
            for second in routes:
                answer = await client("operator").post(f"/v1/trains/plain/{second}", **send)
                if second == first:
                    assert (answer.json()["id"], answer.json().get("output")) == (
                        original["id"],
                        original.get("output"),
                    )
                else:
                    assert (problem(answer), answer.json()["job_id"]) == ((409, "idempotency_conflict"), original["id"])
        for job in await jobs(app):
            await ended(app, job)
    assert sorted(app.ran) == list(routes)


async def test_a_repeat_is_compared_by_what_was_sent_and_not_by_generated_defaults(app):
    class Stamped(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    @app.train("stamped")
    async def _(input: Stamped) -> None: ...

    async with app.running(worker=False):
        first, repeat = [await app.enqueue("stamped", idempotency_key="k") for _ in range(2)]
    assert first.id == repeat.id


async def test_a_key_lasts_as_long_as_its_job_is_kept(make_app):
    app = make_app(keep_cancelled=0.05)
    async with app.running(worker=False):
        first = await app.enqueue("plain", idempotency_key="k")
        with suppress(JobNotFound):  # it may be pruned before the cancel has answered
            await app.cancel(first.id)

        async def a_new_job():
            return (await app.enqueue("plain", idempotency_key="k")).id != first.id

        await eventually(a_new_job)
        with pytest.raises(JobNotFound):
            await app.job(first.id)


async def test_a_refused_enqueue_does_not_use_up_its_key(app):
    async def hook(input, ctx):
        if input.text == "refuse":
            raise Refused("No.")

    train(app, "hooked", hook=hook)
    train(app, "deferring", hook=hook, defer=True)
    async with app.running(worker=False):
        for name in ("hooked", "deferring"):
            with pytest.raises(InvalidInput):
                await app.enqueue(name, {"text": 1}, idempotency_key="k")
            with pytest.raises(EnqueueRefused):
                await app.enqueue(name, {"text": "refuse"}, idempotency_key="k")
            await app.enqueue(name, {"text": "fine"}, idempotency_key="k")
        assert [job.train for job in await jobs(app)] == ["hooked", "deferring"]


@pytest.mark.parametrize("defer", [False, True])
async def test_of_20_callers_on_two_replicas_one_takes_over_when_the_first_ones_hook_raises(make_app, defer):
    replicas, gate = [make_app(), make_app()], Gate()

    async def hook(input, ctx):
        await gate(input, ctx)
        if not defer:
            await flush_note(input, ctx)
        if ctx.job_id == gate.arrived[0]:
            raise Refused("The first one is refused.")

    for app in replicas:
        train(app, "hooked", hook=hook, defer=defer)
    async with replicas[0].running(worker=False), replicas[1].running(worker=False):
        calls = [asyncio.create_task(replicas[n % 2].enqueue("hooked", idempotency_key="k")) for n in range(20)]
        await gate.reached()
        assert not (await asyncio.wait(calls, timeout=0.1))[0]
        gate.open()
        answers = await asyncio.gather(*calls, return_exceptions=True)
        [job] = await jobs(app)
        assert [(a.id, a.state) for a in answers if not isinstance(a, EnqueueRefused)] == [(job.id, "queued")] * 19
        assert gate.arrived[1:] == [job.id]


async def test_repeats_that_race_without_a_hook_make_one_job(make_app):
    replicas = [make_app(), make_app()]
    async with replicas[0].running(worker=False), replicas[1].running(worker=False):
        calls = (app.enqueue("plain", idempotency_key=str(n % 10)) for n in range(50) for app in replicas)
        ids = [accepted.id for accepted in await asyncio.gather(*calls)]
        assert ids == ids[:20] * 5 and set(ids) == {job.id for job in await jobs(replicas[0])} and len(set(ids)) == 10


async def test_a_caller_that_lost_its_connection_and_asks_again_gets_one_job(app, served):
    gate = Gate()

    @hook_of(app, "hooked")
    async def _(input, ctx):
        await add_note(input, ctx)
        await gate(input, ctx)

    train(app, "slow", work=(running := Gate()))
    async with served(app, worker=False) as client:
        for route, stop in (("hooked/enqueue", gate), ("slow/run", running)):
            async with wire(client.port, f"/v1/trains/{route}", b'{"text": "a"}', idempotency_key="order 17"):
                await stop.reached()
            again = asyncio.create_task(client().post(f"/v1/trains/{route}", json={"text": "a"}, headers=KEY))
            await stop.reached(2 if stop is gate else 1)
            stop.open()
            assert (await again).json()["id"] == str(stop.arrived[-1])
        assert (len(await jobs(app)), await notes(app), app.ran) == (2, ["a"], ["a"])


async def test_during_an_outage_a_repeat_is_answered_and_afterwards_any_replica_may_use_the_key(make_app, monkeypatch):
    app, other = make_app(), make_app()

    def unavailable(key):
        (answer := asyncio.Future()).set_exception(Unavailable())
        return answer

    @hook_of(app, "hooked")
    async def _(input, ctx):
        for method in ("reserve", "release"):
            monkeypatch.setattr(app.runtime.store.reservations, method, unavailable)
        raise Unavailable

    train(other, "hooked", hook=add_note)
    async with app.running(worker=False), other.running(worker=False), asyncio.timeout(30):
        for _ in range(2):
            with pytest.raises(Unavailable):
                await app.enqueue("hooked", idempotency_key="k")
        monkeypatch.undo()
        await other.enqueue("hooked", idempotency_key="k")
        assert len(await jobs(app)) == 1
