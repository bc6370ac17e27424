import asyncio
import threading

import pytest
from sqlalchemy import update

from shunter import ChildFailed, Principal, RunContext, Signal
from shunter.admission import requeue
from shunter.errors import InvalidState
from shunter.maintenance.pruner import Pruner
from shunter.store import tables
from tests.children.conftest import jobs_named, part
from tests.support.waiting import eventually
from tests.worker.support import Note, ended, job_once


async def resumed(app, job):
    return await ended(app, await app.requeue(job.id, resume=True))


async def expire_and_prune(app):
    succeeded = update(tables.outcomes).where(tables.outcomes.c.state == "succeeded")
    await app.runtime.store.database.write(succeeded.values(closed_at=1))
    await Pruner(app.runtime.store, app.settings).step()


async def test_a_resume_of_a_resume_makes_anew_only_the_children_that_failed_or_were_cancelled(app, workshop):
    workshop.register(app)
    workshop.set("broken-b", "held-b", "held-c")
    async with app.running():
        first = await app.enqueue("build", part("top", "a", "b", "c"))
        await workshop.saw("a", "b", "c")
        await ended(app, *await jobs_named(app, "a"))
        workshop.set("broken-b", "held-c")
        assert (await ended(app, first)).error.code == "child_failed"
        await expire_and_prune(app)

        workshop.set("held-c", "broken-c")
        second = await app.requeue(first.id, resume=True)
        await job_once(app, second, lambda job: job.children and job.children["succeeded"] == 2)
        workshop.set("broken-c")
        assert (await ended(app, second)).error.code == "child_failed"
        await expire_and_prune(app)

        workshop.set()
        third = await resumed(app, second)
    assert (third.output, third.children["succeeded"]) == ("top(a b c)", 3)
    assert workshop.started == ["a", "b", "b", "c", "c", "c", "top"]


async def test_a_resume_keeps_steps_signals_caught_failures_and_the_first_jobs_id(app, workshop):
    go, origins, broken = Signal("go", Note), [], [True]

    async def finish():
        if broken:
            raise ValueError

    @app.train("flow", signals=[go])
    async def flow(ctx: RunContext) -> list[str]:
        origins.append(ctx.origin_id)
        await ctx.enqueue("build", part("detached"))
        seen = [(await ctx.wait_for(go)).payload.text, await ctx.call("build", part("a"))]
        try:
            await ctx.call("build", part("b"))
        except ChildFailed as failure:
            seen.append(failure.job.state)
        await ctx.sleep(0.01)
        await ctx.junction("finish", finish)
        return [*seen, (await ctx.wait_for(go)).payload.text]

    workshop.register(app)
    workshop.set("broken-b")
    async with app.running():
        first = await app.enqueue("flow")
        for text in ("read", "unread"):
            await app.signal(first.id, go, Note(text=text))
        assert (await ended(app, first)).state == "failed"
        broken.clear()
        workshop.set()
        assert (await resumed(app, first)).output == ["read", "a", "failed", "unread"]
    assert (set(origins), workshop.started) == ({first.id}, ["a", "b", "detached"])


async def test_a_resume_makes_anew_a_call_that_its_neighbours_failure_cancelled(app, workshop):
    @app.train("both")
    async def both(ctx: RunContext) -> list[str]:
        async with asyncio.TaskGroup() as group:
            calls = [group.create_task(ctx.call("build", part(name))) for name in "ab"]
        return [call.result() for call in calls]

    workshop.register(app)
    workshop.set("broken-a", "held-b")
    async with app.running():
        first = await ended(app, await app.enqueue("both"))
        await ended(app, *await jobs_named(app, "b"))
        workshop.set()
        assert (await resumed(app, first)).output == ["a", "b"]


async def test_a_resume_uses_the_run_of_a_held_child_that_an_operator_requeued(app, workshop):
    workshop.register(app, hold_subject_on_failure=True)
    workshop.set("broken-a")
    async with app.running():
        top = await ended(app, await app.enqueue("build", part("top", part("a", subject="s"))))
        workshop.set()
        [child] = await jobs_named(app, "a")
        await ended(app, await app.requeue(child.id))
        assert (await resumed(app, top)).output == "top(a)"
    assert workshop.started == ["a", "a", "top"]


async def test_a_plain_requeue_starts_afresh_in_the_same_tenant_and_asking_again_changes_nothing(app, workshop):
    tenants = ["first"]
    workshop.register(app, tenant=lambda input: tenants[-1])
    workshop.set("broken-a")
    async with app.running():
        top = await ended(app, await app.enqueue("build", part("top", "a"), principal=Principal("api_key:alice")))
        tenants.append("second")
        [child] = await jobs_named(app, "a")
        alone = await ended(app, await app.requeue(child.id))
        assert (await app.runtime.store.lookup.by_id(alone.id)).row.closed_at is None, "it is a dead letter"
        workshop.set()
        again = await ended(app, await app.requeue(top.id))
        assert (again.output, again.tenant) == ("top(a)", "first")
        assert {(await app.requeue(top.id, resume=resume)).id for resume in (False, True)} == {again.id}
    assert workshop.started == ["a", "a", "a", "top", "top"]


async def test_resumes_that_are_asked_for_together_give_one_successor(app, workshop):
    workshop.register(app)
    workshop.set("broken-a")
    async with app.running():
        top = await ended(app, await app.enqueue("build", part("top", "a")))
        workshop.set()
        [job] = {job.id: job for job in await asyncio.gather(*(resumed(app, top) for _ in range(4)))}.values()
    assert (job.output, workshop.started) == ("top(a)", ["a", "a", "top"])


async def test_only_a_failed_job_whose_children_are_still_there_can_be_resumed(app, workshop):
    workshop.register(app)
    async with app.running():
        done = await ended(app, await app.enqueue("build", part("done")))
        with pytest.raises(InvalidState, match="Only a failed job"):
            await app.requeue(done.id, resume=True)
        workshop.set("held-b", "broken-b")
        top = await app.enqueue("build", part("top", "a", "b"))
        await job_once(app, top, lambda job: job.children and job.children["succeeded"])
        workshop.set("broken-b")
        await app.acknowledge((await ended(app, top)).id)
        await expire_and_prune(app)
        with pytest.raises(InvalidState, match="pruned"):
            await app.requeue(top.id, resume=True)


async def test_a_resume_never_runs_beside_a_child_that_has_yet_to_stop(app, workshop, monkeypatch):
    began, may_end = [], threading.Event()

    @app.train("stubborn")
    def stubborn() -> str:
        began.append(1)
        may_end.wait(30)
        return "done"

    @app.train("both")
    async def both(ctx: RunContext) -> list[str]:
        return await asyncio.gather(ctx.call("stubborn"), ctx.call("build", part("a")))

    workshop.register(app)
    workshop.set("broken-a", "held-a")
    async with app.running():
        first = await app.enqueue("both")
        await eventually(lambda: began)
        workshop.set("broken-a")
        await ended(app, first)
        with monkeypatch.context() as impatient, pytest.raises(InvalidState, match="still running"):
            impatient.setattr(requeue, "_WAIT_FOR_CHILDREN", 0)
            await app.requeue(first.id, resume=True)
        workshop.set()
        may_end.set()
        assert (await resumed(app, first)).output == ["done", "a"]
