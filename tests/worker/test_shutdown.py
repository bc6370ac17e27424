import asyncio
import threading

from shunter import RunContext, SyncRunContext
from tests.support.waiting import eventually, wait_for
from tests.worker.support import Keyed, Note, ended, for_ever, outcomes, settle


async def test_a_shutdown_stops_claiming_at_once_and_gives_running_jobs_their_grace(make_app, served):
    app, finish, started = make_app(shutdown_grace=60), asyncio.Event(), asyncio.Event()

    @app.train("wait")
    async def wait() -> None:
        started.set()
        await finish.wait()

    async with served(app) as client:
        first = await app.enqueue("wait")
        await started.wait()
        draining = app.runtime.begin_shutdown()
        assert [(await client().get(probe)).status_code for probe in ("/readyz", "/healthz")] == [503, 200]
        late = await client().post("/v1/trains/wait/enqueue")
        assert (late.status_code, late.headers["connection"]) == (202, "close")
        assert (await client().post("/v1/trains/wait/run")).json()["code"] == "unavailable"
        assert not draining.done()
        finish.set()
        await draining
        assert outcomes(await app.job(first.id)) == ["succeeded"]
        assert (await client().get(late.headers["location"])).json()["attempts"] == []


async def test_a_shutdown_answers_callers_that_wait_for_a_job_or_a_slot(make_app, served):
    app, finish, started = make_app(shutdown_grace=60), asyncio.Event(), asyncio.Event()

    @app.train("wait", max_concurrent_run=1)
    async def wait() -> str:
        started.set()
        await finish.wait()
        return "done"

    async with served(app, worker=False) as client:
        location = (await client().post("/v1/trains/wait/enqueue")).headers["location"]
        run = asyncio.create_task(client().post("/v1/trains/wait/run"))
        await started.wait()
        poll = asyncio.create_task(client().get(location, params={"wait": 60}))
        in_line = asyncio.create_task(client().post("/v1/trains/wait/run"))
        await eventually(lambda: len(app.runtime.shutdown._waits) == 2)
        app.runtime.begin_shutdown()
        async with asyncio.timeout(30):
            assert (await poll).json()["state"] == "queued"
            assert ((await in_line).status_code, (await in_line).headers["retry-after"]) == (503, "1")
        finish.set()
        assert (await run).json()["output"] == "done"


async def test_jobs_that_outlast_the_grace_go_back_only_once_stopped_and_at_no_cost(make_app):
    leaving, staying, events, cleaned_up = make_app(), make_app(), [], asyncio.Event()

    class Slow(Keyed):
        async def run(self, input: Note, ctx: RunContext) -> None:
            events.append(f"start {ctx.attempt}")
            if ctx.attempt == 2:
                raise ValueError
            try:
                await (for_ever() if ctx.attempt == 1 else asyncio.sleep(0))
            except asyncio.CancelledError:
                events.append("cleaning up")
                await cleaned_up.wait()
                events.append("stopped")
                raise

    for app in (leaving, staying):
        app.train("slow", retries=1, backoff=0)(Slow)
    async with leaving.running():
        job = await leaving.enqueue("slow", Note(subject="s"))
        await eventually(lambda: events)
        async with staying.running():
            leaving.runtime.begin_shutdown()
            await eventually(lambda: "cleaning up" in events)
            await settle(staying)
            cleaned_up.set()
            job = await ended(staying, job)
    assert events == ["start 1", "cleaning up", "stopped", "start 2", "start 3"]
    assert outcomes(job) == ["released", "failed", "succeeded"]


async def test_an_at_most_once_job_or_a_direct_run_that_outlasts_the_grace_fails(app, served):
    app.train("once", at_most_once=True, retries=3)(for_ever)
    app.train("direct")(for_ever)
    async with served(app) as client:
        job = await app.enqueue("once")
        run = asyncio.create_task(client().post("/v1/trains/direct/run"))
        await eventually(lambda: sum(attempt.started_at is not None for attempt in app.runtime.worker.running) == 2)
        await app.runtime.begin_shutdown()
        assert (await run).json()["code"] == "worker_lost"
        job = await app.job(job.id)
    assert (job.state, job.error.code, job.attempt) == ("failed", "worker_lost", 1)


async def test_what_a_thread_returns_after_a_shutdown_counts_only_if_it_never_saw_the_request_to_stop(app):
    finish, started = threading.Event(), []

    @app.train("thread")
    def thread(input: Note, ctx: SyncRunContext) -> str:
        started.append(input.text)
        wait_for(lambda: ctx.cancelled if input.text == "attentive" else finish.is_set())
        finish.set()
        return "whole or not"

    async with app.running():
        jobs = await app.enqueue_many("thread", [Note(text="attentive"), Note(text="oblivious")])
        await eventually(lambda: len(started) == 2)
        await app.runtime.begin_shutdown()
        await eventually(lambda: not app.runtime.worker.slots.held)
        assert [outcomes(await app.job(job.id)) for job in jobs] == [["released"], ["succeeded"]]
