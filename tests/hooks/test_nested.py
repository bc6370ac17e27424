"""Enqueues inside a hook."""

import asyncio
from contextlib import suppress

import pytest
from sqlmodel import select

from shunter import App, Item, Refused, Settings, trusted
from shunter.errors import (
    EnqueueRefused,
    Forbidden,
    HookFailed,
    IdempotencyConflict,
    InvalidInput,
    QueueHookTimeout,
    ShunterError,
    TrainNotFound,
)  # fmt: skip
from tests.support.hooks import (
    ALICE,
    CRM,
    Gate,
    Note,
    add_note,
    drain,
    flush_note,
    forever,
    hook_of,
    jobs,
    notes,
    nothing_is_left,
    train,
)  # fmt: skip
from tests.support.waiting import eventually


async def refuse(input, ctx):
    raise Refused("The child says no.")


async def crash(input, ctx):
    await flush_note(input, ctx)
    raise ValueError("The child has a bug.")


async def test_they_share_the_outer_transaction_and_connection_and_have_ids_of_their_own(make_app):
    app, children = make_app(hook_pool_size=1), []

    @hook_of(app, "child", keyed=True)
    async def _(input, ctx):
        assert (await ctx.session.exec(select(Note).where(Note.text == "outer"))).one()
        await flush_note(input, ctx)

    @hook_of(app, "outer")
    async def _(input, ctx):
        await flush_note(input, ctx)
        children[:] = [
            await ctx.enqueue("child", {"text": "a", "subject": "s"}, priority=3),
            await app.enqueue("child", {"text": "b"}),
            *await ctx.enqueue_many("plain", [{"text": "c"}, Item({"text": "d"}, delay=60)]),
        ]
        if input.subject:
            raise Refused("On second thoughts, no.")

    async with app.running(worker=False):
        with pytest.raises(EnqueueRefused):
            await app.enqueue("outer", {"text": "outer", "subject": "refuse"})
        await nothing_is_left(app)

        accepted = await app.enqueue("outer", {"text": "outer"}, principal=ALICE)
        outer, *inner = await jobs(app)
        assert [job.id for job in (outer, *inner)] == [job.id for job in (accepted, *children)]
        assert {(job.parent_id, job.principal) for job in inner} == {(outer.id, ALICE.id)}
        assert (inner[0].subject_key, inner[0].priority) == ("s", 3)
        assert (inner[3].scheduled_at - inner[3].created_at).total_seconds() == pytest.approx(60)
        assert await notes(app) == ["a", "b", "outer"]


async def test_a_job_is_older_than_what_its_hook_enqueues_at_every_depth(app):
    @hook_of(app, "chain", keyed=True)
    async def _(input, ctx):
        if len(input.text) < 3:
            await ctx.enqueue("chain", {"text": input.text + "x", "subject": "s"})

    async with app.running(worker=False):
        await app.enqueue("chain", {"text": "x", "subject": "s"})
        await drain(app)
        first, second, third = await jobs(app)
    assert app.ran == ["x", "xx", "xxx"]
    assert (second.parent_id, third.parent_id) == (first.id, second.id)


async def test_they_are_authorized_as_the_outer_caller(app):
    train(app, "guarded", roles={"crm"})
    train(app, "outer", hook=lambda input, ctx: ctx.enqueue("guarded"))
    async with app.running(worker=False):
        for principal in (ALICE, None):
            with pytest.raises(HookFailed) as failure:
                await app.enqueue("outer", principal=principal)
            assert isinstance(failure.value.__cause__, Forbidden)
        await nothing_is_left(app)
        await app.enqueue("outer", principal=CRM)
        with trusted("a test"):
            await app.enqueue("outer", principal=ALICE)
        assert [job.principal for job in await jobs(app, "guarded")] == [CRM.id, ALICE.id]


async def test_they_spend_the_outer_time_limit(make_app):
    app = make_app(max_queue_hook_duration=0.3)
    train(app, "child", hook=lambda *_: asyncio.sleep(0.1))
    train(app, "outer", hook=lambda input, ctx: ctx.enqueue_many("child", [{}] * 4))
    async with app.running(worker=False):
        with pytest.raises(QueueHookTimeout, match="of outer"):
            await app.enqueue("outer")
        await nothing_is_left(app)


async def test_several_may_run_at_once_and_their_writes_take_turns(app):
    together = asyncio.Barrier(10)

    @hook_of(app, "child")
    async def _(input, ctx):
        await together.wait()
        await flush_note(input, ctx)
        await ctx.session.exec(select(Note))
        ctx.session.add(Note(text=f"{input.text} again"))

    train(app, "outer", hook=lambda _, ctx: asyncio.gather(*(ctx.enqueue("child", {"text": t}) for t in "abcdefghij")))
    async with app.running(worker=False):
        await app.enqueue("outer")
        assert (len(await jobs(app)), len(await notes(app))) == (11, 20)


async def test_a_change_to_a_row_is_kept_though_another_hook_was_flushing_it_at_that_moment(app):
    @hook_of(app, "changer")
    async def _(input, ctx):
        ctx.session.add(note := Note(text="draft"))
        await asyncio.sleep(0)
        note.text = "final"

    train(app, "flusher", hook=flush_note)

    @hook_of(app, "outer")
    async def _(input, ctx):
        await ctx.session.connection()
        await asyncio.gather(ctx.enqueue("changer"), ctx.enqueue("flusher", {"text": "other"}))

    async with app.running(worker=False):
        await app.enqueue("outer")
        assert await notes(app) == ["final", "other"]


async def test_one_that_fails_fails_the_outer_enqueue_even_if_the_hook_caught_it(app):
    train(app, "refusing", hook=refuse)
    train(app, "crashing", hook=crash)
    train(app, "hanging", hook=forever)

    @hook_of(app, "outer")
    async def _(input, ctx):
        await add_note(input, ctx)
        with suppress(ShunterError, TimeoutError):
            async with asyncio.timeout(0.01 if input.text == "hanging" else None):
                await ctx.enqueue(input.text, {"text": 5 if input.text == "plain" else "child"})

    causes = {
        "refusing": EnqueueRefused,
        "crashing": HookFailed,
        "hanging": asyncio.CancelledError,
        "unknown": TrainNotFound,
        "plain": InvalidInput,
    }
    async with app.running(worker=False):
        for child, cause in causes.items():
            with pytest.raises(HookFailed) as failure:
                await app.enqueue("outer", {"text": child})
            assert isinstance(failure.value.__cause__, cause)
        await nothing_is_left(app)


async def test_only_a_refusal_that_the_hook_lets_through_reaches_the_caller(app):
    train(app, "refusing", hook=refuse)
    train(app, "outer", hook=lambda input, ctx: ctx.enqueue(input.text))

    @hook_of(app, "grouped")
    async def _(input, ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.enqueue("refusing"))

    async with app.running(worker=False):
        for name in ("outer", "grouped"):
            with pytest.raises(EnqueueRefused, match=r"^The enqueue was refused: The child says no\.$"):
                await app.enqueue(name, {"text": "refusing"})
        with pytest.raises(HookFailed):
            await app.enqueue("outer", {"text": "unknown"})
        await nothing_is_left(app)


async def test_one_that_is_still_running_when_the_hook_returns_fails_both(app):
    gate, strays = Gate(), []

    @hook_of(app, "child")
    async def _(input, ctx):
        await flush_note(input, ctx)
        await gate(input, ctx)

    async def enqueue_later(ctx):
        await ctx.enqueue("plain")

    @hook_of(app, "outer")
    async def _(input, ctx):
        strays.append(asyncio.create_task(enqueue_later(ctx) if input.text == "helper" else ctx.enqueue("child")))
        if input.text == "under way":
            await gate.reached()

    async with app.running(worker=False):
        for moment in ("under way", "not begun", "helper"):
            with pytest.raises(HookFailed):
                await app.enqueue("outer", {"text": moment})
        gate.open()
        assert {type(stray) for stray in await asyncio.gather(*strays, return_exceptions=True)} == {EnqueueRefused}
        await nothing_is_left(app)


async def test_a_hook_that_enqueues_itself_without_end_fails(app):
    train(app, "loop", hook=lambda input, ctx: ctx.enqueue("loop"))
    async with app.running(worker=False):
        with pytest.raises(HookFailed):
            await app.enqueue("loop")
        await nothing_is_left(app)


async def test_their_idempotency_keys_hold_within_the_transaction_and_across_enqueues(app):
    ids = []
    train(app, "child", hook=flush_note)

    @hook_of(app, "outer")
    async def _(input, ctx):
        twice = (ctx.enqueue("child", {"text": input.text}, idempotency_key="k") for _ in range(2))
        ids.extend(child.id for child in await asyncio.gather(*twice))

    async with app.running(worker=False):
        await app.enqueue("outer", {"text": "a"})
        await app.enqueue("outer", {"text": "a"})
        with pytest.raises(HookFailed) as failure:
            await app.enqueue("outer", {"text": "b"})
        assert isinstance(failure.value.__cause__, IdempotencyConflict)
        assert ids == [job.id for job in await jobs(app, "child")] * 4


async def test_a_deferring_train_that_is_enqueued_from_a_hook_is_written_confirmed(app):
    gate = Gate()
    train(app, "deferring", hook=gate, defer=True)
    train(app, "outer", hook=lambda input, ctx: ctx.enqueue("deferring"))
    async with app.running(worker=False):
        enqueue = asyncio.create_task(app.enqueue("outer"))
        await gate.reached()
        assert await jobs(app) == []
        gate.open()
        await enqueue
        assert [job.state for job in await jobs(app)] == ["queued", "queued"]


async def test_an_enqueue_from_a_deferring_hook_commits_or_fails_alone(app):
    train(app, "child", hook=flush_note)

    @hook_of(app, "deferring", defer=True)
    async def _(input, ctx):
        await ctx.enqueue("child", {"text": input.text})
        with suppress(TrainNotFound):
            await ctx.enqueue("unknown")
        if input.text == "refused":
            raise Refused("No.")

    async with app.running(worker=False):
        with pytest.raises(EnqueueRefused):
            await app.enqueue("deferring", {"text": "refused"})
        await app.enqueue("deferring", {"text": "accepted"})
        assert [job.train for job in await jobs(app)] == ["child", "deferring", "child"]
        assert await notes(app) == ["accepted", "refused"]


async def test_a_task_that_outlives_a_hook_which_succeeded_enqueues_on_its_own(app):
    later, tasks = asyncio.Event(), []

    async def enqueue_later():
        await later.wait()
        return await app.enqueue("plain")

    @hook_of(app, "outer")
    async def _(input, ctx):
        tasks.append(asyncio.create_task(enqueue_later()))

    async with app.running(worker=False):
        await app.enqueue("outer")
        later.set()
        assert (await app.job((await tasks[0]).id)).parent_id is None


async def test_an_enqueue_on_another_app_does_not_join_the_hook(app, tmp_path):
    other = App(Settings(database_url=f"sqlite:///{tmp_path}/other.db"))
    other.ran = []
    train(other, "elsewhere")
    train(app, "outer", hook=lambda *_: other.enqueue("elsewhere"))
    async with app.running(worker=False), other.running():
        await app.enqueue("outer")
        await eventually(lambda: other.ran)
        assert [job.train for job in await jobs(app)] == ["outer"]
