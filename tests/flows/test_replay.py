import asyncio
import errno
import json
import random
import time
from dataclasses import dataclass

import httpx
import pytest
from pydantic import ValidationError

from shunter import ChildFailed, Refused, RunContext
from shunter.errors import InvalidInput
from shunter.execution.flow import kept_errors
from tests.flows.support import Number, drained, go, in_sandbox, stop, with_double


async def first_of(**calls):
    tasks = {asyncio.ensure_future(call): name for name, call in calls.items()}
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    [winner] = done
    return tasks[winner], winner.result()


async def test_timeouts_and_failures_are_kept_through_replays_and_retries(app):
    double, calls, seen = with_double(app), [], []

    def flaky():
        calls.append(1)
        if len(calls) < 3:
            raise ConnectionRefusedError(errno.ECONNREFUSED, f"try {len(calls)}")

    @app.train("catches", signals=[go], retries=1)
    async def catches(ctx: RunContext) -> None:
        errors = []
        for step in (
            *[lambda: ctx.junction("flaky", flaky)] * 3,
            lambda: ctx.wait_for(go, 60),
            lambda: ctx.call(double, {"n": -1}),
            lambda: ctx.call(double, {"n": "no number"}),
        ):
            try:
                await step()
            except (OSError, ChildFailed, InvalidInput) as error:
                errors.append((type(error), str(error)))
                await ctx.sleep(1)
        seen.append(errors)
        assert ctx.attempt == 2

    [job] = await drained(app, "catches")
    assert (job.error, len(calls), seen[0]) == (None, 3, seen[1])
    assert [kind for kind, _ in seen[0]] == [*[ConnectionRefusedError] * 2, TimeoutError, ChildFailed, InvalidInput]


async def test_a_failure_that_no_wait_followed_is_tried_again(app):
    double, calls = with_double(app), []

    async def flaky():
        calls.append(1)
        await asyncio.sleep(0.05)
        assert len(calls) > 1

    @app.train("retries", retries=1)
    async def retries(ctx: RunContext) -> float:
        await ctx.sleep(1)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(ctx.junction("flaky", flaky))
            child = tasks.create_task(ctx.call(double, {"n": 2}, delay=60))
        return child.result()

    [job] = await drained(app, "retries")
    assert (job.output, job.attempt, job.children["succeeded"]) == (4, 2, 1)


@dataclass
class Quota(Exception):
    left: int
    client: object

    def __str__(self):
        return f"{self.left} left for {type(self.client).__name__}"


def raised_by(call):
    with pytest.raises(Exception) as raised:
        call()
    return raised.value


@pytest.mark.parametrize(
    ("error", "attributes"),
    [
        (KeyError("key"), ["args"]),
        (FileNotFoundError(errno.ENOENT, "Missing", "a.txt"), ["errno", "filename"]),
        (Quota(3, asyncio.Lock()), ["left"]),
        (raised_by(lambda: json.loads("[1,")), ["pos", "msg"]),
        (raised_by(b"\xff".decode), ["reason", "start"]),
        (raised_by(httpx.Response(429, request=httpx.Request("GET", "http://localhost")).raise_for_status), []),
        (ExceptionGroup("two", [ValueError(1), Refused("no")]), ["message"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_kept_error_has_its_class_text_and_storable_attributes(error, attributes):
    again = kept_errors.unpack(kept_errors.pack(error))
    assert (isinstance(again, type(error)), str(again)) == (True, str(error))
    assert [getattr(again, name) for name in attributes] == [getattr(error, name) for name in attributes]


def test_a_kept_validation_error_has_its_fields():
    again = kept_errors.unpack(kept_errors.pack(raised_by(lambda: Number(n="x"))))
    assert (type(again), again.errors()[0]["loc"]) == (ValidationError, ("n",))


async def test_inputs_with_a_fresh_time_get_their_kept_children(app):
    double, seen = with_double(app), set()

    @app.train("fresh")
    async def fresh(ctx: RunContext) -> None:
        for _ in range(2):
            accepted = [await ctx.enqueue(double, {"n": time.time()}, idempotency_key=str(time.time()))]
            accepted += await ctx.enqueue_many(double, [{"n": time.time()}, {"n": 1}])
            seen.update(one.id for one in accepted)
            await ctx.sleep(random.uniform(1, 2))
        for _ in range(2):
            await ctx.call(double, {"n": time.time()})
        await ctx.map(double, [{"n": time.time()}] * 2)
        await ctx.sleep(1)

    [job] = await drained(app, "fresh")
    assert (job.error, len(seen), job.children["succeeded"]) == (None, 6, 10)


async def test_a_replay_that_asks_for_other_children_fails_and_says_why(app):
    double = with_double(app)
    changes = {
        "more": lambda ctx, later: ctx.enqueue_many(double, [{}] * (1 + later)),
        "shifted": lambda ctx, later: ctx.enqueue_many(double, [{"n": later}, {"n": later + 1}]),
        "called": lambda ctx, later: ctx.call(double) if later else asyncio.sleep(0),
        "longer": lambda ctx, later: ctx.map(double, [{}] * (1 + later)),
        "reordered": lambda ctx, later: ctx.map(double, [{"n": later}, {"n": 1 - later}]),
    }

    def register(name, change):
        runs = []

        @app.train(name, retries=1)
        async def train(ctx: RunContext) -> None:
            runs.append(1)
            try:
                await change(ctx, min(len(runs) - 1, 1))
            except Exception:
                return
            await ctx.sleep(1)

    for name, change in changes.items():
        register(name, change)
    jobs = await drained(app, *changes)
    assert [(job.attempt, "in a junction" in job.error.message) for job in jobs] == [(1, True)] * len(changes)
    assert [job.children["succeeded"] if job.children else 0 for job in jobs] == [1, 2, 0, 1, 2]


async def test_a_call_does_not_keep_the_child_of_an_input_that_comes_later(app):
    double, runs = with_double(app), []

    @app.train("shifts")
    async def shifts(ctx: RunContext) -> None:
        runs.append(1)
        for n in [1, 2] if len(runs) < 3 else [3, 1]:
            await ctx.call(double, {"n": n})

    [job] = await drained(app, "shifts")
    assert ("which kept child is whose" in job.error.message, job.children["succeeded"]) == (True, 2)


@pytest.mark.parametrize("seed", range(2))
async def test_every_replay_gets_its_results_in_the_first_order(app, seed):
    double, chance, orders = with_double(app), random.Random(seed), []
    plans = [[chance.choice("jjjfsc") for _ in range(3)] for _ in range(5)]

    async def work(fails, *_):
        await asyncio.sleep(chance.choice([0, 0, 0.003, 0.01]))
        assert not fails

    @app.train("branches")
    async def branches(ctx: RunContext) -> None:
        orders.append(order := [])

        async def branch(number, plan):
            for place, kind in enumerate(plan):
                if kind == "s":
                    await ctx.sleep(number + 1)
                elif kind == "c":
                    assert await ctx.call(double, {"n": 10 * number + place}) == 20 * number + 2 * place
                else:
                    await asyncio.gather(ctx.junction("work", work, kind == "f", number, place), return_exceptions=True)
                order.append((number, place))

        await asyncio.gather(*map(branch, range(5), plans))
        await ctx.sleep(1)

    [job] = await drained(app, "branches")
    assert (job.error, len(orders[-1])) == (None, 15)
    assert orders == [orders[-1][: len(order)] for order in orders]


async def test_a_race_has_the_same_winner_and_its_loser_is_not_started_again(app):
    winners, starts = [], []

    async def after(seconds):
        starts.append(seconds)
        await asyncio.sleep(seconds)

    @app.train("races")
    async def races(ctx: RunContext) -> None:
        slow, fast = ctx.junction("slow", after, 30), ctx.junction("fast", after, 0.01)
        winners.append((await first_of(slow=slow, fast=fast))[0])
        await ctx.sleep(1)
        await ctx.sleep(1)

    await drained(app, "races")
    assert (winners, starts) == (["fast"] * 3, [30, 0.01])


async def test_a_cancelled_wait_reads_no_signal(app):
    @app.train("races", signals=[go, stop])
    async def races(ctx: RunContext) -> list[object]:
        winner, _ = await first_of(go=ctx.wait_for(go), stop=ctx.wait_for(stop))
        given_up = asyncio.create_task(ctx.wait_for(go))
        await asyncio.sleep(0)
        given_up.cancel()
        await ctx.sleep(1)
        return [winner, *[(await ctx.wait_for(go, 5)).payload.n for _ in range(2)]]

    async with in_sandbox(app) as queue:
        job = await app.enqueue("races")
        await queue.drain()
        for signal, n in ((stop, 0), (go, 1), (go, 2)):
            await app.signal(job.id, signal, {"n": n})
        await queue.drain()
        job = await app.job(job.id)
    assert (job.error, job.output) == (None, ["stop", 1, 2])


async def test_a_resumed_job_takes_anew_only_the_step_that_it_failed_of(app):
    calls, origins = [], set()

    def step(name, fails):
        calls.append(name)
        if fails:
            raise ValueError(name)

    @app.train("saga", signals=[go])
    async def saga(ctx: RunContext) -> float:
        origins.add(ctx.origin_id)
        await ctx.junction("book", step, "book", False)
        with pytest.raises(ValueError, match="optional"):
            await ctx.junction("optional", step, "optional", True)
        try:
            await ctx.junction("ship", lambda: step("ship", "ship" not in calls))
        except ValueError:
            await ctx.sleep(1, name="undo")
            raise
        try:
            return (await ctx.wait_for(go, 60)).payload.n
        except TimeoutError:
            raise Refused("Nobody answered.") from None

    async with in_sandbox(app) as queue:
        first = job = await app.enqueue("saga")
        for message in ("ship", "Nobody answered."):
            await queue.drain()
            assert (await app.job(job.id)).error.message == message
            job = await app.requeue(job.id, resume=True)
        await queue.drain(due_only=True)
        await app.signal(job.id, go, {"n": 5})
        await queue.drain()
        assert (await app.job(job.id)).output == 5
    assert (calls, origins) == (["book", "optional", "ship", "ship"], {first.id})


async def test_a_job_that_waits_fails_past_the_limit_on_its_steps(app, monkeypatch):
    monkeypatch.setattr("shunter.worker.attempt.MAX_STEPS", 4)

    @app.train("endless", retries=1)
    async def endless(ctx: RunContext) -> None:
        while True:
            await ctx.junction("poll", int)
            await ctx.sleep(60)

    @app.train("never.waits")
    async def never_waits(ctx: RunContext) -> None:
        for _ in range(5):
            await ctx.junction("step", int)

    job, plain = await drained(app, "endless", "never.waits")
    assert (len(job.junctions), job.attempt, plain.state) == (2, 1, "succeeded")
    assert "at most 4 junctions and waits" in job.error.message
