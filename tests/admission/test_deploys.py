"""What admission records so that replicas of two releases agree."""

import pytest
from sqlalchemy import select

from shunter import Train
from shunter.errors import IdempotencyConflict
from shunter.store import tables
from tests.support.hooks import Ask, add_note, do_nothing, hook_of, jobs, run_of, train
from tests.support.waiting import eventually

PATHS = ("enqueue", "batch", "hook", "hooked batch", "keyed", "deferred", "nested", "run", "run-now", "child")


def release(app, path, name, **options):
    """Gives `call(name, text)`, which takes that path with one idempotency key and gives the job's id."""
    hook = {"hook": add_note, "hooked batch": add_note, "deferred": do_nothing}.get(path)
    train(app, name, hook=hook, defer=path == "deferred", keyed=path == "keyed", **options)
    answers = []

    async def enqueue_child(input, ctx):
        try:
            answers.append(await ctx.enqueue(input.subject, {"text": input.text}, idempotency_key="k"))
        except IdempotencyConflict as conflict:
            answers.append(conflict)

    hook_of(app, "nested")(enqueue_child)
    run_of(app, "child")(enqueue_child)

    async def call(called, text="a"):
        if path in ("nested", "child"):
            try:
                await (app.enqueue if path == "nested" else app.run)(path, {"subject": called, "text": text})
            finally:
                if isinstance(answers[-1], Exception):
                    raise answers[-1]
            return answers[-1].id
        if path.endswith("batch"):
            return (await app.enqueue_many(called, [{"text": text}], idempotency_key="k"))[0].id
        if path == "run":
            await app.run(called, {"text": text}, idempotency_key="k")
            return (await jobs(app))[-1].id
        start = app.run_now if path == "run-now" else app.enqueue
        return (await start(called, {"text": text}, idempotency_key="k")).id

    return call


@pytest.mark.parametrize("path", PATHS)
async def test_a_key_is_one_under_all_of_a_trains_names_and_the_job_records_its_model(make_app, path):
    old, new = make_app(), make_app()
    on_old, on_new = release(old, path, "mail"), release(new, path, "mail.send", aliases=["mail"])
    async with old.running(worker=False), new.running(worker=False):
        first = await on_new("mail")
        assert [await on_old("mail"), await on_new("mail.send"), await on_new("mail")] == [first] * 3
        with pytest.raises(IdempotencyConflict):
            await on_new("mail.send", "another input")
        mails = select(tables.jobs.c.model).where(tables.jobs.c.train.startswith("mail"))
        assert [row.model for row in await new.runtime.store.database.read(mails)] == [
            new.trains["mail"].input.fingerprint
        ]


async def test_a_requeue_records_its_model_and_on_end_is_called_for_a_job_under_an_old_name(make_app):
    old, new, calls = make_app(), make_app(), []

    class Watched(Train[Ask, None]):
        async def run(self, input): ...

        async def on_end(self, input, job, ctx):
            calls.append(job.id)

    old.train("mail")(Watched)
    new.train("mail.send", aliases=["mail"])(Watched)
    async with old.running(worker=False):
        cancelled = await old.cancel((await old.enqueue("mail")).id)
    async with new.running():
        await eventually(lambda: calls == [cancelled.id])
        await new.requeue(cancelled.id)
        models = await new.runtime.store.database.read(select(tables.jobs.c.model))
    assert [row.model for row in models] == [new.trains["mail"].input.fingerprint] * 2
