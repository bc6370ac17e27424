"""Any callable can be a train, a hook or a callback, or its registration says why it cannot."""

from __future__ import annotations

import asyncio
import functools
import threading
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

import pytest
from pydantic import BaseModel

from shunter import App, Backoff, Inject, Principal, Train
from shunter.errors import ConfigurationError, Forbidden
from tests.support.waiting import eventually
from tests.worker.support import ended

if TYPE_CHECKING:
    from decimal import Decimal

    from shunter import Job, QueueContext, RunContext, SyncRunContext


class Number(BaseModel):
    n: int


ZERO = Number(n=0)


def passing_on(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def blocking(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return asyncio.run(fn(*args, **kwargs))

    return wrapper


def on_a_thread(fn):
    @functools.wraps(fn)
    async def wrapper(*args, **kwargs):
        return await asyncio.to_thread(fn, *args, **kwargs)

    return wrapper


class OnAThread:
    def __init__(self, fn):
        functools.update_wrapper(self, fn)

    async def __call__(self, *args):
        return await asyncio.to_thread(self.__wrapped__, *args)


def answering_itself(fn):
    return functools.wraps(fn)(lambda input: 2 * input.n)


def supplying_the_factor(fn):
    return functools.wraps(fn)(lambda input: fn(2, input))


async def double(input: Number) -> int:
    return 2 * input.n


async def double_in_a_junction(input: Number, ctx: RunContext) -> int:
    return await ctx.junction("double", double, input)


def plain_double(input: Number) -> int:
    return 2 * input.n


async def times(factor: int, input: Number) -> int:
    """Multiplies."""
    return factor * input.n


async def context_first(ctx, input: Number):
    return 2 * input.n * ctx.attempt


async def keyword_only(*, run: RunContext, input: Number, factor: Inject[int]):
    return factor * input.n * run.attempt


def positional_only(factor: Inject[int], run: SyncRunContext, unused=None, input: Number = ZERO, /):
    return factor * input.n * run.attempt


async def with_extras(input: Number, factor: int = 2, rate: Decimal | None = None, *rest, **more) -> Decimal:
    return factor * input.n


def handing_over(input: Number):
    return double(input)


class Doubler:
    async def __call__(self, input: Number) -> int:
        return 2 * input.n

    def method(self, input: Number) -> int:
        return 2 * input.n

    @classmethod
    async def of_the_class(cls, input: Number) -> int:
        return 2 * input.n


class Decorated(Train):
    rate_of_exchange: ClassVar[Decimal]
    factor: Inject[int]

    @passing_on
    async def run(self, ctx: RunContext, input: Number) -> int:
        return self.factor * input.n


class WithLambda(Train[Number, int]):
    run = lambda self, input: 2 * input.n  # noqa: E731


class WithPartialMethod(Train):
    def times(self, factor, input: Number) -> int:
        return factor * input.n

    run = functools.partialmethod(times, 2)


TRAINS = {
    "decorated": (passing_on(passing_on(double_in_a_junction)), "async"),
    "made-blocking": (blocking(double), "thread"),
    "made-async": (on_a_thread(plain_double), "async"),
    "made-async-by-a-class": (OnAThread(plain_double), "async"),
    "cached": (answering_itself(double), "async"),
    "argument-supplied": (supplying_the_factor(times), "async"),
    "partial": (functools.partial(times, 2), "async"),
    "partial-by-keyword": (functools.partial(times, factor=2), "async"),
    "partial-of-decorated": (functools.partial(passing_on(times), 2), "async"),
    "object": (Doubler(), "async"),
    "bound-method": (Doubler().method, "thread"),
    "class-method": (Doubler.of_the_class, "async"),
    "lambda": (lambda n=21: 2 * n, "thread"),
    "lambda-to-async": (lambda: double(Number(n=21)), "thread"),
    "def-to-async": (handing_over, "thread"),
    "context-first": (context_first, "async"),
    "keyword-only": (keyword_only, "async"),
    "positional-only": (positional_only, "thread"),
    "extras": (with_extras, "async"),
    "decorated-method": (Decorated, "async"),
    "lambda-method": (WithLambda, "thread"),
    "partial-method": (WithPartialMethod, "thread"),
}


async def test_every_sort_of_callable_runs_as_a_train(app):
    app.services.register_value(int, 2)
    for name, (definition, _) in TRAINS.items():
        app.train(name)(definition)
    async with app.running():
        for name, (_, executor) in TRAINS.items():
            job = await ended(app, await app.enqueue(name, {"n": 21} if app.trains[name].parameters.input else None))
            assert (name, job.output, app.trains[name].executor_name) == (name, 42, executor)


def test_a_bound_method_names_its_train_and_a_partial_has_its_functions_description():
    app, doubler = App(), Doubler()
    app.train("method")(doubler.method)
    app.train("partial")(functools.partial(times, 2))
    assert app.trains.find(doubler.method).name == "method"
    assert app.trains["partial"].description == "Multiplies."


async def test_a_decorator_that_waits_for_its_async_def_can_be_put_on_a_thread():
    def wait_for(coroutine):
        return asyncio.run(coroutine), threading.current_thread().name

    app = App()
    app.train("waits", executor="thread")(functools.wraps(context_first)(lambda *a, **k: wait_for(double(a[1]))))
    assert list(await app.bus.run("waits", {"n": 21})) == [42, "shunter-train"]


def generator(input: Number):
    yield input.n


async def async_generator(input: Number):
    yield input.n


async def hidden_input(input: Decimal): ...
async def hidden_service(rate: Inject[Decimal]): ...


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (generator, "must not yield"),
        (functools.partial(async_generator), "must not yield"),
        (lambda input: 1, "annotate input"),
        (lambda *args, **kwargs: 1, "functools.wraps"),
        (hidden_input, "Decimal.*TYPE_CHECKING"),
        (hidden_service, r"Inject\[Decimal\].*TYPE_CHECKING"),
        (type("Quoted", (WithLambda,), {"__annotations__": {"rate": Inject["Decimal"]}}), "Decimal.*TYPE_CHECKING"),
        (Doubler, "derive from Train"),
        (42, "callable"),
    ],
)
def test_a_callable_that_cannot_be_a_train_is_refused_with_the_reason(definition, reason):
    with pytest.raises(ConfigurationError, match=reason):
        App().train("faulty")(definition)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (passing_on(generator), "gave a generator"),
        (lambda ctx: double_in_a_junction(Number(n=1), ctx), "Make it async"),
    ],
)
async def test_what_only_the_call_reveals_fails_the_job_with_the_reason(app, definition, reason):
    app.train("faulty", retries=3)(definition)
    async with app.running():
        job = await ended(app, await app.enqueue("faulty", {"n": 1} if app.trains["faulty"].parameters.input else None))
    assert (job.state, job.attempt) == ("failed", 1)
    assert reason in job.error.message


async def test_hooks_may_be_decorated_partial_reordered_or_keyword_only(app):
    seen = []

    class HasRole:
        async def __call__(self, principal):
            return "crm" in principal.roles

    @app.train("hooked")
    class Hooked(Train[Number, int]):
        authorize = HasRole()
        queue_subject_key = staticmethod(functools.partial(lambda prefix, input: f"{prefix}{input.n}", "number:"))

        @classmethod
        def authorize_input(cls, input, *, principal):
            return input.n > 0 and principal.id == "app:a"

        @passing_on
        async def on_queue(self, ctx: QueueContext, input):
            seen.append(("queued", input.n, ctx.job_id))

        async def on_end(self, number, /, *, ctx: QueueContext, job: Job):
            seen.append((job.state, number.n, ctx.job_id))

        async def run(self, input):
            return input.n

    allowed = Principal("app:a", ["crm"])
    async with app.running():
        for n, principal in [(1, Principal("app:a")), (0, allowed)]:
            with pytest.raises(Forbidden):
                await app.enqueue(Hooked, {"n": n}, principal=principal)
        job = await ended(app, await app.enqueue(Hooked, {"n": 7}, principal=allowed))
        await eventually(lambda: len(seen) == 2)
    assert job.subject_key == "number:7"
    assert seen == [("queued", 7, job.id), ("succeeded", 7, job.id)]


@pytest.mark.parametrize(
    ("hook", "member", "reason"),
    [
        ("authorize", staticmethod(generator), "must not yield"),  # a generator is true, and would let everyone in
        ("on_queue", passing_on(async_generator), "must not yield"),
        ("queue_subject_key", staticmethod(passing_on(double)), "must be a plain def"),
        ("authorize", True, "must be a method"),
        ("queue_subject_key", lambda self, input, *, more: None, r"must take \(input\)"),
    ],
)
def test_a_hook_that_cannot_work_is_refused(hook, member, reason):
    with pytest.raises(ConfigurationError, match=f"{hook} {reason}"):
        App().train("faulty")(type("Faulty", (WithLambda,), {hook: member}))


async def test_every_sort_of_callable_runs_as_a_callback(app):
    called = []

    async def note(name="decorated"):
        called.append(name)

    class Noter:
        async def __call__(self):
            called.append("object")

    for callback in (passing_on(note), functools.partial(note, "partial"), Noter(), lambda: note("lambda")):
        app.on_startup(callback)
    app.on_shutdown(functools.partial(called.append, "built-in"))
    async with app.running():
        pass
    assert called == ["decorated", "partial", "object", "lambda", "built-in"]


@pytest.mark.parametrize(
    ("callback", "reason"),
    [
        (asynccontextmanager(async_generator), "yields"),
        (generator, "yields"),
        (double, "no arguments"),
        (None, "take a"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(callback, reason):
    for register in (App().on_startup, App().on_shutdown):
        with pytest.raises(ConfigurationError, match=reason):
            register(callback)


async def test_a_timedelta_stands_for_any_duration(make_app):
    minute = timedelta(minutes=1)
    app = make_app(lease=minute, keep_failed=timedelta(days=2), max_queue_hook_duration=minute)
    assert (app.settings.lease, app.settings.keep_failed, app.settings.max_queue_hook_duration) == (60, 172_800, 60)
    app.train("timed", timeout=minute, backoff=120 * minute, rate=(5, minute))(double)
    policy = app.trains["timed"].policy
    assert (policy.timeout, policy.backoff, policy.rate) == (60, Backoff(7200, 7200), (5, 60))
    assert Backoff(minute, longest=2 * minute) == Backoff(60, 120)
    async with app.running():
        assert (await app.job((await app.enqueue("timed", {"n": 1})).id, wait=minute)).output == 2
    for refused in (lambda: make_app(lease=-minute), lambda: make_app(pool_size=minute)):
        with pytest.raises(ConfigurationError):
            refused()
