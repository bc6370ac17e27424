import asyncio

import pytest
from sqlalchemy import Column, MetaData, Table, Text, delete, insert, select, update

from shunter import Refused, Train
from shunter.errors import QueuedWorkCancelled
from shunter.maintenance.pruner import Pruner
from shunter.maintenance.sweeper import Sweeper
from shunter.store import tables
from shunter.store.records import Demand
from shunter.testing import sandbox
from shunter.worker import on_end_caller
from tests.support.waiting import eventually
from tests.upgrades.test_model_versions import let_two_hours_pass
from tests.worker.support import Note, ended, for_ever, running


class Watched(Train):
    async def run(self, input: Note) -> str:
        if input.text == "hang":
            await for_ever()
        if input.text in ("refuse", "raise"):
            raise Refused("No.") if input.text == "refuse" else ValueError
        return "done"

    async def on_end(self, input, job, ctx):
        assert ctx.job_id == job.id
        self.calls.append((job.id, input and input.text, job.state, job.error and job.error.code, job.output))


def watched(app, name="watched", calls=None, **options):
    calls = [] if calls is None else calls
    app.train(name, **options)(type("Watched", (Watched,), {"calls": calls}))
    return calls


async def call_for(calls, job):
    return await eventually(lambda: next((call[1:] for call in calls if call[0] == job.id), None))


async def test_on_end_is_called_once_after_a_success_a_refusal_the_last_retry_or_a_timeout(app):
    calls = watched(app, retries=1, backoff=0)
    watched(app, "hasty", calls, timeout=0.05)
    async with app.running():
        jobs = await app.enqueue_many("watched", [{"text": text} for text in ("fine", "refuse", "raise")])
        jobs.append(await app.enqueue("hasty", {"text": "hang"}))
        assert [await call_for(calls, job) for job in jobs] == [
            ("fine", "succeeded", None, "done"),
            ("refuse", "failed", "train_refused", None),
            ("raise", "failed", "train_failed", None),
            ("hang", "failed", "train_timeout", None),
        ]
        await app.run("watched", {"text": "direct"})
        await eventually(lambda: calls[-1][1] == "direct")
    assert len(calls) == 5


async def test_on_end_is_called_for_a_cancel_whether_the_job_waited_or_ran(app):
    calls = watched(app)
    async with app.running():
        waiting = await app.enqueue("watched", {"text": "later"}, delay=3600)
        hanging = await running(app, await app.enqueue("watched", {"text": "hang"}))
        for job, text in ((waiting, "later"), (hanging, "hang")):
            await app.cancel(job.id)
            assert await call_for(calls, job) == (text, "cancelled", None, None)


async def test_on_end_is_called_for_a_job_whose_worker_was_lost(make_app):
    app = make_app(lease=1)
    calls = watched(app, at_most_once=True)
    async with app.running(worker=False):
        job = await app.enqueue("watched")
        await app.runtime.store.lifecycle.exchange([], Demand("gone:1:0", ["watched"], 1, False))
    async with app.running():
        assert await call_for(calls, job) == ("", "failed", "worker_lost", None)


async def test_on_end_is_called_for_a_job_that_the_sweep_cancels(app):
    staged, go_on, calls = [], asyncio.Event(), []

    @app.train("deferring")
    class Deferring(Watched):
        defer_queue_promotion = True

        async def on_queue(self, input, ctx):
            staged.append(ctx.job_id)
            await go_on.wait()

    Deferring.calls = calls
    async with app.running():
        enqueue = asyncio.create_task(app.enqueue("deferring"))
        await eventually(lambda: staged)
        await Sweeper(app.runtime.store, app.settings.model_copy(update={"stale_staged_entry_timeout": 1e-6})).step()
        assert await eventually(lambda: calls) == [(staged[0], "", "cancelled", None, None)]
        go_on.set()
        with pytest.raises(QueuedWorkCancelled):
            await enqueue


async def test_on_end_gets_no_input_where_the_stored_one_no_longer_fits(make_app):
    old, new = make_app(), make_app()

    class Counted(Note):
        text: int

    @old.train("watched")
    async def before(input: Counted) -> None: ...

    calls = watched(new)
    async with old.running(worker=False):
        job = await old.enqueue("watched", {"text": 1})
    async with new.running(worker=False):
        await let_two_hours_pass(new)
    async with new.running():
        assert await call_for(calls, job) == (None, "failed", "input_incompatible", None)


async def test_an_on_end_that_is_owed_outlasts_a_restart_and_the_retention_period(app):
    calls = watched(app)
    async with app.running(worker=False):
        job = await app.cancel((await app.enqueue("watched")).id)
        await app.runtime.store.database.write(update(tables.outcomes).values(closed_at=0))
        await Pruner(app.runtime.store, app.settings).step()
    assert not calls
    async with app.running():
        assert await call_for(calls, job) == ("", "cancelled", None, None)


async def test_a_job_is_pruned_once_its_train_has_lost_the_on_end_that_was_owed(make_app):
    old, new = make_app(), make_app()
    watched(old)
    new.train("watched")(for_ever)
    async with old.running(worker=False):
        await old.cancel((await old.enqueue("watched")).id)
    async with new.running():
        database = new.runtime.store.database
        await database.write(update(tables.outcomes).values(closed_at=0))
        await Pruner(new.runtime.store, new.settings).step()

        async def is_empty():
            return not (await database.read(select(tables.jobs)) or await database.read(select(tables.endings)))

        await eventually(is_empty)


async def test_an_on_end_that_a_shutdown_cuts_short_is_called_again(app):
    calls = []

    @app.train("slow")
    class Slow(Watched):
        async def on_end(self, input, job, ctx):
            calls.append(job.id)
            if len(calls) == 1:
                await for_ever()

    async with app.running():
        job = await app.enqueue("slow")
        await eventually(lambda: calls)
    async with app.running():
        await eventually(lambda: calls == [job.id] * 2)


async def test_an_on_end_that_hangs_does_not_hold_up_the_others(app):
    calls, hanging = watched(app), asyncio.Event()

    @app.train("slow")
    class Slow(Watched):
        async def on_end(self, input, job, ctx):
            hanging.set()
            await for_ever()

    async with app.running():
        await app.enqueue("slow")
        await hanging.wait()
        assert await call_for(calls, await app.enqueue("watched"))


async def test_on_end_undoes_what_the_hook_wrote_and_is_called_again_until_it_commits(app):
    drafts = Table("drafts", MetaData(), Column("job", Text))
    faults, rows_seen = [ValueError(), SystemExit(), asyncio.CancelledError(), Refused("No.")], []

    @app.train("draft")
    class Draft(Watched):
        async def on_queue(self, input, ctx):
            await ctx.session.exec(insert(drafts).values(job=str(ctx.job_id)))

        async def on_end(self, input, job, ctx):
            rows_seen.append((await ctx.session.exec(delete(drafts).where(drafts.c.job == str(job.id)))).rowcount)
            await ctx.enqueue("watched")
            if faults:
                raise faults.pop()

    watched(app)
    async with sandbox(app, database_url=app.settings.database_url) as queue:
        await app.create_tables(drafts.metadata)
        job = await app.enqueue("draft", {"text": "raise"})
        await queue.drain()
        assert rows_seen == [1] * 5
        assert await app.runtime.store.database.read(select(drafts)) == []
        assert [child.parent_id for child in await queue.jobs("watched")] == [(await ended(app, job)).id]


async def test_an_on_end_that_never_succeeds_is_given_up_with_an_error_in_the_log(app, caplog, monkeypatch):
    monkeypatch.setattr(on_end_caller, "_MOST_TRIES", 3)
    calls = []

    @app.train("broken")
    class Broken(Watched):
        async def on_end(self, input, job, ctx):
            calls.append(job.id)
            raise ValueError

    async with sandbox(app, database_url=app.settings.database_url) as queue:
        job = await app.enqueue("broken")
        await queue.drain()
    assert len(calls) == 3
    assert f"on_end of broken failed 3 times for job {job.id}" in caplog.text
