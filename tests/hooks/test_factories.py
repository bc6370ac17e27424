"""Any sort of callable can be a service's factory, and a service that fails to close fails its work."""

from __future__ import annotations

import functools
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from shunter import App, Inject, Refused, Train
from shunter.errors import ConfigurationError, EnqueueRefused, HookFailed, QueueHookTimeout
from tests.support.hooks import Ask, Note, drain, flush_note, forever, hook_of, jobs, notes, nothing_is_left

if TYPE_CHECKING:
    from decimal import Decimal


def decorated(function):
    return functools.wraps(function)(lambda *arguments, **keywords: function(*arguments, **keywords))


def generator(closed: Inject[list], unused: Decimal | None = None):
    yield "service"
    closed.append(True)


async def async_generator(closed: Inject[list], name="service") -> Decimal:
    yield name
    closed.append(True)


async def awaited(closed: Inject[list]):
    return async_generator(closed)


class CallableObject:
    async def __call__(self, closed: Inject[list]):
        yield "service"
        closed.append(True)


@dataclass
class Manager:
    closed: Inject[list]
    unused: Decimal | None = None

    def __enter__(self):
        return "service"

    def __exit__(self, *_):
        self.closed.append(True)


@pytest.mark.parametrize(
    "factory",
    [
        *(generator, async_generator, awaited, Manager, CallableObject(), CallableObject().__call__),
        *map(decorated, (generator, async_generator, awaited)),
        *map(functools.partial, (generator, Manager, CallableObject())),
        functools.partial(async_generator, name="service"),
        asynccontextmanager(async_generator),
    ],
)
async def test_every_sort_of_factory_gets_its_services_and_is_closed(factory):
    services, closed = App().services, []
    services.register_value(list, closed)
    services.register_factory(str, factory)
    services.register_factory(dict, dict)
    async with services.scope() as scope:
        assert (await scope.get(str), await scope.get(dict), closed) == ("service", {}, [])
    assert closed == [True]


def test_registration_says_why_a_factory_cannot_work():
    def hidden(price: Inject[Decimal]): ...
    def bare(url): ...
    def positional(closed: Inject[list], /): ...

    for factory, reason in {
        hidden: "annotation of price.*'Decimal' is not defined",
        bare: "url needs a default",
        positional: "closed is positional-only",
        "a value": "use register_value",
    }.items():
        with pytest.raises(ConfigurationError, match=f"factory of str.*{reason}"):
            App().services.register_factory(str, factory)


async def test_a_service_that_swallows_an_error_does_not_hide_it_from_the_others():
    services, committed = App().services, []

    def unit_of_work():
        yield
        committed.append(True)

    def swallowing():
        with suppress(ValueError):
            yield

    services.register_factory("unit", unit_of_work)
    services.register_factory("swallowing", swallowing)
    with pytest.raises(ValueError, match="failed"):
        async with services.scope() as scope:
            await scope.get("unit")
            await scope.get("swallowing")
            raise ValueError("failed")
    assert not committed


def closes_with(app, *faults):
    """Registers a service of type `list`. Each time it closes, it raises or awaits the next of `faults`."""
    remaining = list(faults)

    async def unit_of_work():
        yield []
        if isinstance(fault := remaining.pop(0) if remaining else None, Exception):
            raise fault
        if fault:
            await fault()

    app.services.register_factory(list, unit_of_work)


@pytest.mark.parametrize("executor", ["async", "thread"])
async def test_a_service_that_raises_after_its_yield_fails_the_attempt(app, executor):
    closes_with(app, OSError("commit"))

    def on_a_thread(unit: Inject[list]) -> None: ...
    async def on_the_loop(unit: Inject[list]) -> None: ...

    app.train("work", retries=1)(on_a_thread if executor == "thread" else on_the_loop)
    async with app.running(worker=False):
        accepted = await app.enqueue("work")
        await drain(app)
        job = await app.job(accepted.id)
    assert (job.state, job.attempt, job.attempts[0].error.type) == ("succeeded", 2, "OSError")


@pytest.mark.parametrize("path", ["hook", "deferred", "nested"])
async def test_a_service_that_raises_after_a_hook_leaves_no_job_no_row_and_a_free_key(app, path):
    closes_with(app, OSError("commit"), Refused("No."))

    @app.train("hooked")
    class _(Train[Ask, None]):
        unit: Inject[list]
        defer_queue_promotion = path == "deferred"

        async def on_queue(self, input, ctx):
            if path != "deferred":
                await flush_note(input, ctx)

        async def run(self, input): ...

    hook_of(app, "outer")(lambda input, ctx: ctx.enqueue("hooked"))
    enqueue = functools.partial(app.enqueue, "outer" if path == "nested" else "hooked", idempotency_key="k")
    async with app.running(worker=False):
        for error in (HookFailed, EnqueueRefused):
            with pytest.raises(error):
                await enqueue()
            await nothing_is_left(app)
        await enqueue()
        assert [job.state for job in await jobs(app, "hooked")] == ["queued"]


async def test_closing_a_hooks_services_counts_against_its_time_limit(make_app):
    closes_with(app := make_app(max_queue_hook_duration=0.3), forever)

    @app.train("hooked")
    class _(Train[Ask, None]):
        unit: Inject[list]

        async def on_queue(self, input, ctx):
            await flush_note(input, ctx)

        async def run(self, input): ...

    async with app.running(worker=False):
        with pytest.raises(QueueHookTimeout):
            await app.enqueue("hooked")
        await nothing_is_left(app)


async def test_a_service_that_raises_after_on_end_undoes_it_and_has_it_called_again(app):
    closes_with(app, OSError("commit"))
    calls = []

    @app.train("watched")
    class _(Train[Ask, None]):
        unit: Inject[list]

        async def run(self, input): ...

        async def on_end(self, input, job, ctx):
            calls.append(job.id)
            ctx.session.add(Note(text=f"call {len(calls)}"))

    async with app.running(worker=False):
        await app.cancel((await app.enqueue("watched")).id)
        await drain(app)
        assert await notes(app) == ["call 2"]
