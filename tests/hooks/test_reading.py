"""A hook that only reads before it adds may share a commit. One that locks or writes keeps its transaction."""

from contextlib import suppress

import pytest
from sqlalchemy import delete, exists, func, literal_column, text
from sqlalchemy.exc import DBAPIError
from sqlmodel import select

from shunter.errors import HookFailed
from shunter.hooks.plain_reads import is_plain_read
from tests.support.hooks import Note, add_note, hook_of, jobs, notes, nothing_is_left

postgres_only = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)

PLAIN = [
    select(Note).where(Note.text == "a").order_by(Note.id).limit(1),
    select(func.count()).select_from(Note),
    select(exists().where(Note.id.in_([1, 2]))),
]
NOT_PLAIN = [
    text("SELECT 1"),
    delete(Note),
    select(Note).with_for_update(),
    select(Note).where(Note.id.in_(select(Note.id).with_for_update())),
    select(select(Note).with_for_update().subquery()),
    select(Note).where(text("pg_try_advisory_xact_lock(1)")),
    select(Note).where(func.pg_try_advisory_xact_lock(1)),
    select(func.set_config("app.tenant", "a", True)),
    select(literal_column("pg_advisory_xact_lock(1)")),
    select(delete(Note).returning(Note.id).cte()),
    select(Note).add_cte(delete(Note).cte()),
]


def test_only_a_select_with_no_lock_text_or_unknown_function_is_a_plain_read():
    assert [str(one) for one in PLAIN if not is_plain_read(one)] == []
    assert [str(one) for one in NOT_PLAIN if is_plain_read(one)] == []


@postgres_only
async def test_a_lock_or_a_change_is_committed_in_the_same_transaction_as_the_job(app):
    @hook_of(app, "hooked")
    async def _(input, ctx):
        first = await ctx.session.get(Note, 1, with_for_update=input.text == "lock" or None)
        if input.text == "change":
            first.job_id = ctx.job_id
        await add_note(input, ctx)

    async def transactions_of(how):
        job = await app.enqueue("hooked", {"text": how})
        [row] = await app.runtime.store.database.read(
            text(
                "SELECT n.xmax::text AS locker, n.xmin::text AS writer, j.xmin::text AS job "
                "FROM note n, shunter_jobs j WHERE n.id = 1 AND j.id = :id"
            ),
            {"id": job.id},
        )
        return row

    async with app.running(worker=False):
        await app.enqueue("hooked", {"text": "first"})
        assert (locked := await transactions_of("lock")).locker == locked.job
        assert (changed := await transactions_of("change")).writer == changed.job


async def test_a_row_that_is_added_after_a_read_commits_with_its_job_or_not_at_all(app):
    @hook_of(app, "hooked")
    async def _(input, ctx):
        (await ctx.session.exec(select(Note))).all()
        await add_note(input, ctx)

    async with app.running(worker=False):
        with pytest.raises(HookFailed):
            await app.enqueue_many("hooked", [{"text": one} for one in "abab"])
        assert (len(await jobs(app)), await notes(app)) == (2, ["a", "b"])


@postgres_only
async def test_a_failed_read_that_was_caught_fails_the_enqueue(app):
    @hook_of(app, "hooked")
    async def _(input, ctx):
        with suppress(DBAPIError):
            await ctx.session.exec(select(func.sum(Note.text)))
        await add_note(input, ctx)

    async with app.running(worker=False):
        with pytest.raises(HookFailed):
            await app.enqueue("hooked")
        await nothing_is_left(app)
