"""Which path runs the hook, which uses the key, and the limits on direct runs."""

import asyncio

import pytest

from shunter import Principal, Refused, trusted
from shunter.errors import QueueHookTimeout, TrainPaused
from tests.support.hooks import (
    ALICE,
    BOB,
    Ask,
    Gate,
    add_note,
    do_nothing,
    drain,
    ended,
    flush_note,
    forever,
    hook_of,
    jobs,
    notes,
    nothing_is_left,
    run_of,
    train,
)  # fmt: skip
from tests.support.waiting import eventually
from tests.support.wire import problem, wire


async def test_only_the_paths_that_queue_run_the_hook_and_take_the_key(app):
    hooks = []

    async def fail_once(input, ctx):
        if input.text == "enqueue" and ctx.attempt == 1:
            raise ConnectionError

    @hook_of(app, "both", keyed=True, work=fail_once, retries=1)
    async def _(input, ctx):
        hooks.append(input.text)

    async with app.running(worker=False):
        assert await app.prepare("both", {"TEXT": "prepare"}) == Ask(text="prepare")
        assert await app.bus.run("both", {"text": "bus", "subject": "s"}) == "bus"
        assert await jobs(app) == []
        assert await app.run("both", {"text": "run", "subject": "s"}) == "run"
        await app.requeue((await jobs(app))[0].id)
        await app.enqueue("both", {"text": "enqueue", "subject": "s"})
        await app.enqueue_many("both", [{"text": "batch", "subject": "s"}])
        with trusted("a test"):
            await app.run_now("both", {"text": "run-now", "subject": "s"})
        await drain(app)
        assert [(job.subject_key, job.attempt) for job in await jobs(app)] == [
            (None, 1), ("s", 1), ("s", 2), ("s", 1), ("s", 1),
        ]  # fmt: skip
    assert hooks == ["run", "enqueue", "batch", "run-now"]  # the first is the requeue


async def test_the_bus_and_the_worker_apply_no_authorization_and_no_cap(make_app):
    generous, strict, long = make_app(), make_app(max_input_json_bytes=10), "x" * 100
    train(generous, "guarded")
    train(strict, "guarded", roles={"crm"})
    assert await strict.bus.run("guarded", {"text": long}) == long
    async with generous.running(worker=False), strict.running():
        assert (await ended(strict, await generous.enqueue("guarded", {"text": long}, principal=ALICE))).output == long


async def test_http_run_refuses_a_train_with_a_hook_or_a_key_unless_it_allows_direct_runs(app, served):
    train(app, "hooked", hook=add_note)
    train(app, "keyed", keyed=True, work=(gate := Gate()))
    train(app, "allowed", hook=add_note, keyed=True, direct_run=True)
    async with served(app) as client:
        for name in ("hooked", "keyed"):
            assert problem(await client().post(f"/v1/trains/{name}/run")) == (409, "must_be_queued")
        await app.enqueue("keyed", {"subject": "busy"})
        await gate.reached()
        ran = await client().post("/v1/trains/allowed/run", json={"text": "a", "subject": "busy"})
        assert (ran.status_code, ran.json()["output"], await notes(app)) == (200, "a", [])
        assert (await client().get(f"/v1/jobs/{ran.json()['id']}")).json()["state"] == "succeeded"
        gate.open()


async def test_a_run_answers_with_its_trains_refusal_failure_or_timeout_and_is_not_retried(app, served):
    @run_of(app, "failing", retries=3)
    async def _(input, ctx):
        raise Refused("Not today.") if input.text else ValueError("hush")

    train(app, "hanging", work=forever, timeout=0.05)
    async with served(app) as client:
        refused = await client().post("/v1/trains/failing/run", json={"text": "refuse"})
        assert (problem(refused), refused.json()["detail"]) == ((422, "train_refused"), "Not today.")
        failed = await client().post("/v1/trains/failing/run")
        assert problem(failed) == (500, "train_failed") and "hush" not in failed.text
        assert problem(await client().post("/v1/trains/hanging/run")) == (504, "train_timeout")
        assert [(job.state, job.attempt) for job in await jobs(app)] == [("failed", 1)] * 3


async def test_run_now_is_for_operators_and_runs_even_a_deferring_hook_before_the_job_is_written(app, served):
    gate = Gate()
    train(app, "keyed", keyed=True)

    @hook_of(app, "deferring", defer=True)
    async def _(input, ctx):
        await flush_note(input, ctx)
        await gate(input, ctx)

    async with served(app) as client:
        assert problem(await client().post("/v1/trains/plain/run-now")) == (403, "forbidden")
        keyed = await client("operator").post("/v1/trains/keyed/run-now")
        assert problem(keyed) == (409, "must_be_queued") and "Enqueue it" in keyed.json()["detail"]
        post = asyncio.create_task(client("operator").post("/v1/trains/deferring/run-now", json={"text": "a"}))
        job_id = await gate.reached()
        assert await jobs(app) == []
        gate.open()
        assert ((await post).status_code, (await app.job(job_id, wait=30)).output) == (202, "a")


async def test_run_now_holds_even_a_deferring_hook_to_the_time_limit(make_app):
    app = make_app(max_queue_hook_duration=0.05)
    train(app, "deferring", hook=forever, defer=True)
    async with app.running():
        with pytest.raises(QueueHookTimeout):
            await app.run_now("deferring")
        await nothing_is_left(app)


async def test_a_paused_train_takes_enqueues_and_refuses_run_and_run_now(app, served):
    async with served(app) as client:
        post = client("operator").post
        done = await post("/v1/trains/plain/run", headers={"Idempotency-Key": "k"})
        assert problem(await client().post("/v1/trains/plain/pause")) == (403, "forbidden")
        await post("/v1/trains/plain/pause")
        for route in ("run", "run-now"):
            assert problem(await post(f"/v1/trains/plain/{route}")) == (409, "train_paused")
        assert (await post("/v1/trains/plain/run", headers={"Idempotency-Key": "k"})).json() == done.json()
        waiting = await app.enqueue("plain")
        assert (await app.job(waiting.id, wait=0.05)).state == "queued"
        await post("/v1/trains/plain/resume")
        assert (await ended(app, waiting)).state == "succeeded"


class Runs:
    """Starts direct runs of trains that stop at a gate."""

    def __init__(self, app):
        self.app, self.gate, self.tasks = app, Gate(), []

    async def start(self, name, text, principal=None):
        """Returns once the run has started or is waiting for a slot."""
        self.tasks.append(asyncio.create_task(self.app.run(name, {"text": text}, principal=principal)))
        await settled(self.app)

    async def finish(self):
        self.gate.open()
        return await asyncio.gather(*self.tasks)


async def settled(app):
    """A run that was on its way, and had its slots, has started when this returns."""
    await asyncio.sleep(0)
    await app.runtime.store.lookup.is_paused("plain")
    await asyncio.sleep(0)
    await ended(app, await app.enqueue("idle"))


@pytest.fixture
def limited(make_app):
    def make(per_train=None, **settings):
        runs = Runs(app := make_app(**settings))
        train(app, "limited", work=runs.gate, max_concurrent_run=per_train, direct_run=True, hook=do_nothing)
        train(app, "free", work=runs.gate)

        @app.train("idle")
        async def _() -> None: ...

        return app, runs

    return make


async def test_a_run_over_its_trains_limit_waits_without_a_principals_or_a_global_slot(limited):
    app, runs = limited(1, per_principal_max_concurrent_run=1, global_max_concurrent_run=2)
    async with app.running():
        await runs.start("limited", "first", ALICE)
        await runs.start("limited", "waits for the train", BOB)
        await runs.start("free", "has both slots", BOB)
        await runs.gate.reached(2)
        assert app.ran == ["first", "has both slots"]
        assert await runs.finish() == ["first", "waits for the train", "has both slots"]


async def test_a_run_over_its_principals_limit_waits_with_its_trains_slot_and_no_global_one(limited):
    app, runs = limited(1, per_principal_max_concurrent_run=1, global_max_concurrent_run=2)
    async with app.running():
        await runs.start("free", "first", ALICE)
        await runs.start("limited", "waits for alice", ALICE)
        await runs.start("limited", "waits for the train")
        await runs.start("free", "another principal", Principal("jwt:alice"))
        await runs.start("free", "waits for the global slot", BOB)
        await runs.gate.reached(2)
        assert app.ran == ["first", "another principal"]
        assert len(await runs.finish()) == 5


async def test_queued_work_and_runs_without_a_principal_do_not_count_against_one(limited):
    app, runs = limited(per_principal_max_concurrent_run=1)
    async with app.running():
        await app.enqueue_many("free", [{}] * 2, principal=ALICE)
        for principal in (None, None, ALICE):
            await runs.start("free", "", principal)
        await runs.gate.reached(5)
        assert len(await runs.finish()) == 3


async def test_only_a_run_needs_a_slot(limited):
    app, runs = limited(1, per_principal_max_concurrent_run=1, global_max_concurrent_run=1)
    async with app.running():
        await runs.start("limited", "holds every slot", ALICE)
        queued = await app.enqueue("limited", principal=ALICE)
        await app.run_now("limited")
        await app.prepare("limited", principal=ALICE)
        runs.tasks.append(asyncio.create_task(app.bus.run("limited")))
        await runs.gate.reached(4)
        assert len(await runs.finish()) == 2 and (await ended(app, queued)).state == "succeeded"


async def test_a_caller_that_leaves_takes_no_slot_while_waiting_and_keeps_it_once_started(limited, served):
    app, runs = limited(1)
    semaphores = lambda: list(app.runtime.direct.limits.semaphores.values())  # noqa: E731
    async with served(app) as client:
        async with wire(client.port, "/v1/trains/limited/run", b'{"text": "goes on"}'):
            job_id = await runs.gate.reached()
        async with wire(client.port, "/v1/trains/limited/run", b'{"text": "leaves"}'):
            await eventually(lambda: "waiters" in repr(semaphores()))
        await eventually(lambda: "waiters" not in repr(semaphores()))
        await runs.start("limited", "next")
        assert app.ran == ["goes on"]
        await runs.finish()
        assert ((await app.job(job_id, wait=30)).output, app.ran) == ("goes on", ["goes on", "next"])


async def test_a_run_that_waited_for_its_slot_does_not_start_once_its_train_is_paused(limited):
    app, runs = limited(1)
    async with app.running():
        await runs.start("limited", "first")
        await runs.start("limited", "second")
        await app.pause("limited")
        with pytest.raises(TrainPaused):
            await runs.finish()
        assert app.ran == ["first"]


async def test_an_idle_principal_costs_no_memory(limited):
    app, runs = limited(per_principal_max_concurrent_run=1)
    runs.gate.open()
    async with app.running():
        await asyncio.gather(*(app.run("free", principal=Principal(f"jwt:{n // 2}")) for n in range(100)))
        assert len(app.runtime.direct.limits.semaphores) == 0


async def test_run_now_of_a_keyed_train_waits_for_the_running_job_and_goes_ahead_of_the_rest(app):
    train(app, "keyed", keyed=True, work=(gate := Gate()))
    async with app.running():
        await app.enqueue("keyed", {"text": "running", "subject": "s"})
        running = await gate.reached()
        last = await app.enqueue("keyed", {"text": "queued", "subject": "s"}, priority=31)
        with trusted("a test"):
            urgent = await app.run_now("keyed", {"text": "urgent", "subject": "s"})
        await ended(app, await app.enqueue("plain", {"text": "beside"}))
        assert (gate.waiting, (await app.job(urgent.id)).waiting_on) == (1, running)
        gate.open()
        await ended(app, last)
    assert app.ran == ["running", "beside", "urgent", "queued"]


@pytest.mark.parametrize(("per_train", "in_all"), [(4, None), (None, 4)])
async def test_one_principals_runs_leave_a_slot_for_another(limited, per_train, in_all):
    app, runs = limited(per_train, global_max_concurrent_run=in_all)
    async with app.running():
        for principal in [ALICE] * 5 + [BOB]:
            await runs.start("limited", principal.id, principal)
        await runs.gate.reached(4)
        assert app.ran == [ALICE.id] * 3 + [BOB.id]
        assert len(await runs.finish()) == 6
