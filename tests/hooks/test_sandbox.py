"""`shunter.testing`."""

from pathlib import Path

import pytest

from shunter import App, Inject, Item, Settings, Train
from shunter.testing import sandbox
from tests.support.hooks import Ask, run_of, train


@pytest.fixture
def app():
    """Its own database does not exist, and a sandbox never touches it."""
    app = App(Settings(database_url="postgresql:///not_for_tests"))
    app.ran = []
    train(app, "plain")
    return app


async def test_each_sandbox_has_a_temporary_database_and_leaves_the_app_as_it_was(app):
    settings = app.settings
    for _ in range(2):
        async with sandbox(app, max_input_json_bytes=100) as queue:
            file = Path(app.settings.database_url.removeprefix("sqlite:///"))
            await app.enqueue("plain")
            assert (len(await queue.jobs()), app.settings.max_input_json_bytes) == (1, 100)
        assert not (file.parent.exists() or app.is_running or app.ran) and app.settings is settings


async def test_drain_runs_children_retries_and_on_end_in_order_of_time_without_waiting(app, database_url):
    ends = []

    @app.train("flaky", retries=2, backoff=3600)
    class _(Train[Ask, None]):
        async def run(self, input, ctx):
            if ctx.attempt < 3:
                raise ConnectionError
            await ctx.enqueue("plain", {"text": "child"}, delay=60)

        async def on_end(self, input, job, ctx):
            ends.append(job.state)
            await ctx.enqueue("plain", {"text": "after the end"}, delay=600)

    train(app, "limited", rate=(2, 3600))
    async with sandbox(app, database_url=database_url) as queue:
        await app.enqueue_many("plain", [Item({"text": "next year"}, delay=365 * 86_400), {"text": "now"}])
        await app.enqueue("flaky")
        await queue.drain()
        assert (app.ran, ends) == (["now", "child", "after the end", "next year"], ["succeeded"])
        await app.enqueue_many("limited", [{}] * 5)
        await queue.drain()
        assert len(await queue.jobs("limited", "succeeded")) == 5


async def test_drain_returns_when_what_is_left_cannot_run(app, database_url):
    train(app, "paused", keyed=True)

    @run_of(app, "holding", keyed=True, hold_subject_on_failure=True)
    async def _(input, ctx):
        raise ValueError

    async with sandbox(app, database_url=database_url) as queue:
        await app.pause("paused")
        await app.enqueue_many("paused", [{"subject": "p"}, Item({}, delay=60)])
        await app.enqueue_many("holding", [{"subject": "h"}, Item({"subject": "h"}, delay=60), {"subject": "p"}])
        await queue.drain()
        assert [job.state for job in await queue.jobs()] == ["queued", "queued", "failed", "queued", "queued"]


async def test_drain_says_what_is_left_when_the_work_has_no_end(app):
    train(app, "again", work=lambda input, ctx: ctx.enqueue("again", delay=60))
    async with sandbox(app) as queue:
        await app.enqueue("again")
        with pytest.raises(TimeoutError, match=r"after 0\.2 s.*again"):
            await queue.drain(timeout=0.2)


async def test_a_fake_replaces_a_service_for_one_sandbox_even_if_start_up_registers_the_real_one(app):
    app.on_startup(lambda: app.services.register_value(str, "real"))

    @app.train("which")
    async def _(service: Inject[str]) -> str:
        return service

    async with sandbox(app, services={str: "fake"}):
        assert await app.run("which") == "fake"
    async with sandbox(app):
        assert await app.run("which") == "real"
