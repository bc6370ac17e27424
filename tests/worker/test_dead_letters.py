import pytest
from sqlalchemy import func, select, update

from shunter import Refused, RunContext
from shunter.errors import InvalidState, JobNotFound
from shunter.maintenance import pruner
from shunter.maintenance.pruner import Pruner
from shunter.store import tables
from tests.support.waiting import eventually
from tests.worker.support import Keyed, Note, ended, settle

DAY = 86_400


def fragile(app, **options):
    """A keyed train that fails while its text is in `broken`. Gives that set and what succeeded."""
    broken, done = {"bad"}, []

    @app.train("fragile", **options)
    class Fragile(Keyed):
        async def run(self, input: Note, ctx: RunContext) -> None:
            ctx.progress(1)
            await ctx.junction("look", str)
            if input.text in broken:
                raise ValueError
            done.append(input.text)

    return broken, done


def in_line(*texts):
    return [Note(text=text, subject="s") for text in texts]


async def days_pass(app, days):
    database, closed_at = app.runtime.store.database, tables.outcomes.c.closed_at
    await database.write(update(tables.outcomes).values(closed_at=closed_at - days * DAY))
    chore = Pruner(app.runtime.store, app.settings)
    while await chore.step() is not None:
        pass


async def kept(app, *jobs):
    return [bool(await app.runtime.store.lookup.by_id(job.id)) for job in jobs]


async def test_a_failure_frees_its_subject_by_default(app):
    _, done = fragile(app)
    async with app.running():
        *_, last = await app.enqueue_many("fragile", in_line("bad", "next"))
        await ended(app, last)
    assert done == ["next"]


async def test_a_held_subject_waits_until_the_failure_is_acknowledged(app):
    _, done = fragile(app, hold_subject_on_failure=True)
    async with app.running():
        bad, following = await app.enqueue_many("fragile", in_line("bad", "next"))
        await ended(app, bad)
        await ended(app, await app.enqueue("fragile", Note(text="other", subject="t")))
    async with app.running():
        await settle(app)
        assert (done, (await app.job(following.id)).waiting_on) == (["other"], bad.id)
        with pytest.raises(InvalidState):
            await app.acknowledge(following.id)
        acknowledged = await app.acknowledge(bad.id)
        assert (await app.acknowledge(bad.id)).acknowledged_at == acknowledged.acknowledged_at is not None
        await ended(app, following)
    assert (acknowledged.state, done) == ("failed", ["other", "next"])


async def test_a_requeue_takes_the_place_of_the_job_that_held_its_subject(app):
    broken, done = fragile(app, hold_subject_on_failure=True)
    async with app.running():
        bad, last = await app.enqueue_many("fragile", in_line("bad", "last"))
        await ended(app, bad)
        await app.enqueue("fragile", Note(text="urgent", subject="s"), priority=31)
        again = await ended(app, await app.requeue(bad.id))
        await settle(app)
        assert (again.state, done, (await app.job(last.id)).waiting_on) == ("failed", [], again.id)
        broken.clear()
        await app.requeue(again.id)
        await ended(app, last)
    assert done == ["bad", "urgent", "last"]


async def test_cancelling_the_requeue_of_a_held_job_frees_its_subject(app):
    _, done = fragile(app, hold_subject_on_failure=True)
    async with app.running():
        bad, following = await app.enqueue_many("fragile", in_line("bad", "next"))
        await ended(app, bad)
        await app.pause("fragile")
        await app.cancel((await app.requeue(bad.id)).id)
        await app.resume("fragile")
        await ended(app, following)
    assert done == ["next"]


async def test_each_state_is_kept_for_its_period_and_a_dead_letter_until_it_is_dealt_with(app):
    broken, _ = fragile(app, retries=1, backoff=0)
    async with app.running():
        succeeded, acknowledged, requeued = [
            await ended(app, one) for one in await app.enqueue_many("fragile", in_line("fine", "bad", "bad"))
        ]
        cancelled = await app.cancel((await app.enqueue("fragile", delay=3600)).id)
        await days_pass(app, 6.9)
        assert await kept(app, succeeded, cancelled) == [True, True]
        await days_pass(app, 0.2)
        assert await kept(app, succeeded, cancelled) == [False, True]
        await days_pass(app, 23)
        assert await kept(app, cancelled, acknowledged, requeued) == [False, True, True]

        broken.clear()
        await app.acknowledge(acknowledged.id)
        await ended(app, await app.requeue(requeued.id))
        await days_pass(app, 29.9)
        assert await kept(app, acknowledged, requeued) == [True, True]
        with pytest.raises(InvalidState, match="pruned"):
            await app.requeue(requeued.id)
        await days_pass(app, 0.2)
        with pytest.raises(JobNotFound):
            await app.job(acknowledged.id)
        for table in tables.metadata.tables.values():
            if "seq" in table.c:
                assert await app.runtime.store.database.read(select(func.count()).select_from(table)) == [(0,)], table


async def test_pruning_runs_unaided_by_the_settings_and_frees_idempotency_keys(make_app):
    app = make_app(keep_succeeded=0.05)

    @app.train("note")
    async def note(input: Note) -> None:
        if input.text:
            raise Refused(input.text)

    async def is_pruned():
        return await kept(app, first) == [False]

    async with app.running():
        dead = await ended(app, await app.enqueue("note", Note(text="no")))
        first = await app.enqueue("note", idempotency_key="once")
        await eventually(is_pruned)
        assert (await app.enqueue("note", idempotency_key="once")).id != first.id
        assert await kept(app, dead) == [True]


async def test_pruning_goes_in_small_batches_and_smaller_ones_after_a_failure(app, monkeypatch):
    monkeypatch.setattr(pruner, "_BATCH", 8)
    fragile(app)
    async with app.running(worker=False):
        store = app.runtime.store
        jobs = await app.enqueue_many("fragile", [{}] * 20)
        await store.lifecycle.cancel([(await store.lookup.by_id(job.id)).row.seq for job in jobs])
        await store.database.write(update(tables.outcomes).values(closed_at=0))
        chore = Pruner(store, app.settings)
        assert await chore.step() is not None
        assert sum(await kept(app, *jobs)) == 12
        with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
            failing.setattr(store.database, "transaction", lambda: 1 / 0)
            await chore.step()
        await chore.step()
        assert sum(await kept(app, *jobs)) == 10
