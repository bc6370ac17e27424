import asyncio
import os
import socket
from typing import Any

import pytest

from shunter import Backoff, Principal, Refused, RunContext
from shunter.manage.presenting import present
from shunter.testing import sandbox
from tests.worker.support import Note, ended, job_once, outcomes, running


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class Falsy(Exception):
    def __len__(self):
        return 0


class Untraceable(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


RAISED = {
    "SystemExit": SystemExit,
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "CancelledError": asyncio.CancelledError,
    "StopIteration": StopIteration,
    "BaseExceptionGroup": lambda: BaseExceptionGroup("both", [SystemExit(), ValueError()]),
    "unstorable text": lambda: ValueError("nul \0 and half a pair \ud800"),
    "endless text": lambda: ValueError("x" * 1_000_000),
    "unprintable": Unprintable,
    "falsy": Falsy,
    "untraceable": Untraceable,
}


async def test_whatever_a_train_raises_its_job_fails_and_the_worker_lives_on(app, caplog):
    caplog.set_level("CRITICAL")  # pytest's handler raises what the standard ones only report

    @app.train("async")
    async def on_the_loop(input: Note) -> None:
        if input.text:
            raise RAISED[input.text]()

    @app.train("thread")
    def on_a_thread(input: Note) -> None:
        if input.text:
            raise RAISED[input.text]()

    async with app.running():
        for train in ("async", "thread"):
            accepted = await app.enqueue_many(train, [Note(text=kind) for kind in RAISED])
            errors = {kind: (await ended(app, one)).error for kind, one in zip(RAISED, accepted, strict=True)}
            assert {kind: error and error.code for kind, error in errors.items()} == dict.fromkeys(
                RAISED, "train_failed"
            )
            assert errors["unstorable text"].message == r"nul \x00 and half a pair \ud800"
            assert len(errors["endless text"].message) < 40_000
            assert (await ended(app, await app.enqueue(train))).state == "succeeded"
        assert app.runtime.healthy


async def test_a_refusal_is_public_and_never_retried(app):
    @app.train("refuse", retries=5, backoff=0)
    async def refuse() -> None:
        raise Refused("No such customer.")

    alice = Principal("api_key:alice")
    async with app.running():
        await ended(app, accepted := await app.enqueue("refuse", principal=alice))
        job = await app.job(accepted.id, principal=alice)
    assert (job.state, job.attempt) == ("failed", 1)
    assert (job.error.code, job.error.message) == ("train_refused", "No such customer.")


async def test_only_operators_see_the_type_text_and_traceback_of_a_failure(app, served):
    @app.train("leak", retries=1, backoff=0)
    async def leak(ctx: RunContext) -> None:
        await ctx.junction("look up", lambda: {}["hunter2"])

    async with served(app) as client:
        location = (await client().post("/v1/trains/leak/enqueue")).headers["location"]
        owners = await client().get(location, params={"wait": 30})
        operators = (await client("operator").get(location)).json()
        direct = await client().post("/v1/trains/leak/run")
    assert owners.json()["error"] == {"code": "train_failed", "message": "The train failed."}
    assert not any(secret in answer.text for secret in ("hunter2", "KeyError") for answer in (owners, direct))
    assert (operators["error"]["type"], operators["error"]["message"]) == ("KeyError", "'hunter2'")
    assert "in leak" in operators["error"]["traceback"]
    assert operators["attempts"][0]["error"]["type"] == "KeyError"


async def test_an_output_that_cannot_be_stored_or_is_too_large_fails_its_job_alone(make_app):
    app, loop = make_app(max_request_body_bytes=4000, max_input_json_bytes=1000), []
    loop.append(loop)
    outputs = {"fine": 1, "an object": object(), "a cycle": loop, "too large": "x" * 4001, "also fine": "x" * 3000}

    @app.train("give", retries=3, backoff=0)
    async def give(input: Note) -> Any:
        return outputs[input.text]

    async with app.running():
        jobs = [await ended(app, one) for one in await app.enqueue_many("give", [{"text": text} for text in outputs])]
    assert [job.state for job in jobs] == ["succeeded", "failed", "failed", "failed", "succeeded"]
    assert {job.attempt for job in jobs} == {1}
    assert "max_request_body_bytes" in jobs[3].error.message


async def test_each_attempt_is_recorded_with_its_host_times_and_error(app):
    @app.train("flaky", retries=2, backoff=0.02)
    async def flaky(ctx: RunContext) -> int:
        if ctx.attempt < 3:
            raise ValueError(f"attempt {ctx.attempt}")
        return ctx.attempt

    async with app.running():
        job = await ended(app, await app.enqueue("flaky"))
    assert (job.output, job.error, outcomes(job)) == (3, None, ["failed", "failed", "succeeded"])
    assert [one.error and one.error.message for one in job.attempts] == ["attempt 1", "attempt 2", None]
    assert {one.host for one in job.attempts} == {f"{socket.gethostname()}:{os.getpid()}"}
    times = [time for one in job.attempts for time in (one.started_at, one.finished_at)]
    assert times == sorted(times)
    assert (times[2] - times[1]).total_seconds() >= 0.014


async def test_a_job_that_has_used_its_retries_fails_with_the_last_error(app):
    @app.train("broken", retries=2, backoff=0)
    async def broken(ctx: RunContext) -> None:
        raise ValueError(ctx.attempt)

    async with app.running():
        job = await ended(app, await app.enqueue("broken"))
    assert (job.error.message, outcomes(job)) == ("3", ["failed"] * 3)


async def test_a_job_that_waits_for_its_retry_says_when_and_can_be_cancelled(app):
    @app.train("broken", retries=1, backoff=1000)
    async def broken() -> None:
        raise ValueError

    async with app.running():
        job = await job_once(app, await app.enqueue("broken"), lambda job: outcomes(job) == ["failed"])
        assert job.state == "queued"
        assert 749 < (job.scheduled_at - job.attempts[0].finished_at).total_seconds() < 1251
        job = await app.cancel(job.id)
    assert (job.state, outcomes(job)) == ("cancelled", ["failed"])


async def test_a_job_that_was_read_as_running_does_not_show_that_attempt_as_ended(app):
    fail = asyncio.Event()

    @app.train("broken", retries=1, backoff=1000)
    async def broken() -> None:
        await fail.wait()
        raise ValueError

    async with app.running():
        job = await running(app, await app.enqueue("broken"))
        stored = await app.runtime.store.lookup.by_id(job.id)
        fail.set()
        await job_once(app, job, lambda job: job.state == "queued")
        stored.attempts = (await app.runtime.store.lookup.by_id(job.id)).attempts  # these come from a second query
    assert outcomes(present(stored, None, None)) == ["running"]


@pytest.mark.parametrize("backoff", [Backoff(), Backoff(1e9, 1e9, 1000, 1), Backoff(0, 0)])
def test_backoff_at_attempt_ten_thousand_does_not_overflow(backoff):
    assert backoff.longest * (1 - backoff.jitter) <= backoff.delay(10_000) <= backoff.longest


def test_backoff_doubles_from_a_second_to_an_hour():
    assert [Backoff(jitter=0).delay(failures) for failures in (0, 1, 2, 11, 12)] == [1, 2, 4, 2048, 3600]


@pytest.mark.slow
async def test_the_retries_of_ten_thousand_jobs_that_fail_together_spread_out(app, caplog):
    caplog.set_level("ERROR")

    @app.train("broken", retries=1, backoff=1000)
    async def broken() -> None:
        raise ValueError

    async with sandbox(app, database_url=app.settings.database_url) as queue:
        await app.enqueue_many("broken", [{}] * 10_000)
        app.runtime.worker.trains.take(["broken"])
        assert await app.runtime.worker.until_idle(90)
        waits = [(job.scheduled_at - job.attempts[0].finished_at).total_seconds() for job in await queue.jobs()]
    per_tenth = [sum(start <= wait < start + 50 for wait in waits) for start in range(750, 1250, 50)]
    assert all(800 < count < 1200 for count in per_tenth), per_tenth
