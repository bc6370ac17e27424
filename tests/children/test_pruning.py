from sqlalchemy import func, insert, select, update

from shunter import Settings
from shunter.maintenance import pruner
from shunter.store import tables
from shunter.store.queue_rules import NOW
from shunter.store.records import Action
from tests.children.conftest import fence


async def prune(family):
    """As if every retention period had passed."""
    closed = tables.outcomes.c.closed_at
    await family.database.write(update(tables.outcomes).where(closed.is_not(None)).values(closed_at=1))
    await family.catch_up()
    assert await pruner.Pruner(family.store, Settings()).step() is None


async def rows_in(family, *wanted):
    return [(await family.database.read(select(func.count()).select_from(table)))[0][0] for table in wanted]


async def test_children_are_kept_while_their_parent_is_unfinished_or_a_dead_letter(family):
    parent = await family.parent()
    _, ids = await family.map(parent, 2, stop_at_failure=False)
    ids += await family.enqueue(parent, None)
    for child, end in zip(await family.children(), (Action.FAILED, Action.SUCCEEDED, Action.SUCCEEDED), strict=True):
        await family.end(child, end)
    await prune(family)
    await family.end(parent, Action.FAILED)
    await prune(family)
    assert await family.states(ids) == ["failed", "succeeded", "succeeded"]
    await family.store.lifecycle.acknowledge([parent.seq])
    await prune(family)
    assert await rows_in(family, tables.jobs, tables.child_waits, tables.child_links) == [0, 0, 0]


async def test_children_are_kept_for_the_resume_of_a_resume(family):
    first = await family.parent()
    await family.end(first, Action.FAILED)
    second = await family.parent(origin_id=first.id)
    ids = await family.enqueue(first, None) + await family.enqueue(second, None)
    for child in await family.children():
        await family.end(child)
    await family.end(second, Action.FAILED)
    third = await family.parent(origin_id=first.id)
    await family.store.lifecycle.acknowledge([first.seq, second.seq])
    await prune(family)
    assert await family.states(ids) == ["succeeded"] * 2
    await family.end(third)
    await prune(family)
    assert await rows_in(family, tables.jobs) == [0]


async def test_a_job_that_a_key_led_to_is_kept_for_the_wait(family):
    await family.add("b")
    [shared], parent = await family.children(), await family.parent()
    await family.waits.seal(fence(parent), (await family.waits.open(fence(parent), b"k")).id, [shared.id], True)
    await family.end(shared)
    await prune(family)
    assert await family.states([shared.id]) == ["succeeded"]


async def test_a_parent_is_kept_until_its_children_have_been_cancelled(family):
    parent = await family.parent()
    _, ids = await family.map(parent)
    await family.end(parent)
    await family.database.write(update(tables.outcomes).values(closed_at=1))
    await pruner.Pruner(family.store, Settings()).step()
    await family.catch_up()
    assert await family.states(ids) == ["parent_ended"]


async def test_kept_jobs_are_passed_once_and_go_when_they_are_no_longer_needed(family, monkeypatch):
    monkeypatch.setattr(pruner, "_BATCH", 4)
    parent = await family.parent()
    await family.enqueue(parent, None, 18)

    async def expire_the_children():
        await family.exchange([family.verdict(child) for child in await family.children(100)], 0)
        closed = tables.outcomes.c.closed_at
        await family.database.write(update(tables.outcomes).where(closed > 1e6).values(closed_at=closed / 1e6))

    await expire_the_children()
    chore = pruner.Pruner(family.store, Settings())
    while await chore.step() is not None:
        pass
    await family.add("b")
    await expire_the_children()
    await chore.step()
    assert await rows_in(family, tables.jobs) == [19]
    await family.end(parent)
    for _ in range(2):
        while await chore.step() is not None:
            pass
    assert await rows_in(family, tables.jobs) == [1]


async def test_starts_that_no_tenant_rate_counts_are_forgotten(family, monkeypatch):
    monkeypatch.setattr(pruner, "_BATCH", 2)
    await family.database.write(update(tables.trains).where(tables.trains.c.name == "a").values(tenant_rate_seconds=60))
    for train in "ab":
        for age in (1, 70, 80, 90, 100):
            await family.database.write(
                insert(tables.tenant_starts).values(train=train, tenant="t", at=NOW - age, count=1)
            )
    chore = pruner.Pruner(family.store, Settings())
    while await chore.step() is not None:
        pass
    assert await family.database.read(select(tables.tenant_starts.c.train)) == [("a",)]
