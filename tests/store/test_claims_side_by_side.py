"""Claims share no lock, so these tests make them, and cancels, meet in the middle of each other's transactions."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from sqlalchemy import update

from shunter.core.jobs import new_job_id
from shunter.store.lifecycle import verdict_on
from shunter.store.queue_rules import MADE_DUE_AT_ONCE
from shunter.store.records import Action, Stage
from shunter.store.tables import queue
from shunter.store.waking import wake
from tests.store.conftest import Bench, settle_and_claim
from tests.support.waiting import eventually

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@asynccontextmanager
async def uncommitted(bench, *, verdicts=(), slots=0):
    """Verdicts and a claim whose commit is still waiting for the disk. Yields the claimed jobs' `seq`."""
    async with bench.database.hooks.borrow(transaction=True) as link:
        yield await settle_and_claim(bench, link, verdicts, slots)


async def a_statement_waits(bench):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    async with bench.database.reads.borrow() as link:
        await eventually(lambda: link.driver.fetchval(waiting))


@on_postgres
async def test_a_claim_waits_for_no_other_claims_commit(bench):
    await bench.declare("limited", concurrency=5)
    keyed = await bench.add_all([bench.job(subject_key=key) for key in "st"])
    plain, limited = [await bench.add_all([bench.job(train) for _ in range(2)]) for train in ("b", "limited")]
    async with uncommitted(bench, slots=3) as first:
        second = await bench.exchange()
    assert (first, [job.seq for job in second.claimed]) == ([keyed[0], plain[0], limited[0]], [keyed[1], plain[1]])
    assert second.due_in < 0.1, "it asks again soon for the limited train"


@on_postgres
async def test_a_job_that_arrives_while_its_subjects_holder_is_ending_is_not_left_parked(bench):
    await bench.add(subject_key="s")
    [holder] = await bench.claim()
    async with uncommitted(bench, verdicts=[bench.verdict(holder)]):
        following = await bench.add(subject_key="s")
        early = await bench.exchange()
    assert (early.claimed, early.due_in < 0.1, await bench.claim_seqs()) == ([], True, [following])


@on_postgres
async def test_a_holder_that_ends_while_a_job_is_being_parked_behind_it_lets_that_job_go(bench):
    await bench.add(subject_key="s")
    [holder] = await bench.claim()
    following = await bench.add(subject_key="s")
    async with uncommitted(bench, slots=1) as claimed:
        ending = asyncio.create_task(bench.exchange([bench.verdict(holder)]))
        await a_statement_waits(bench)
    assert (claimed, [job.seq for job in (await ending).claimed]) == ([], [following])


@on_postgres
async def test_an_urgent_job_does_not_start_beside_one_of_its_subject_that_is_being_claimed(bench):
    first = await bench.add(subject_key="s")
    async with uncommitted(bench, slots=1) as claimed:
        await bench.add(subject_key="s", priority=9)
        other = await bench.add("b")
        claiming = asyncio.create_task(bench.claim_seqs())
        await a_statement_waits(bench)
    assert (claimed, await claiming) == ([first], [other])


@on_postgres
async def test_a_reclaim_never_waits_for_the_rows_of_a_late_verdict(bench):
    await bench.add_all([bench.job(subject_key=key) for key in "st"])
    late, lost = await bench.claim()
    async with uncommitted(bench, verdicts=[bench.verdict(late)]):
        counted = await bench.store.lifecycle.settle([bench.verdict(job, Action.LOST) for job in (late, lost)])
    assert counted == {lost.seq}


@pytest.mark.parametrize("seed", range(2))
async def test_workers_and_cancels_at_once_keep_every_rule_and_strand_nothing(bench, database_url, seed):
    await bench.declare("limited", concurrency=3)
    dice, total, ended = random.Random(seed), 400, set()
    jobs, running, starts = {}, set(), defaultdict(list)

    async def produce():
        while len(jobs) < total:
            keys = [dice.choice([None, *"stuvw"]) for _ in range(dice.choice([1, 1, 4]))]
            new = [bench.job(dice.choice(bench.trains), subject_key=k, priority=dice.choice([0, 0, 1])) for k in keys]
            jobs.update(zip(await bench.add_all(new), new, strict=True))
            if dice.random() < 0.2:
                ended.update(await bench.store.lifecycle.cancel(dice.sample(list(jobs), min(len(jobs), 3))))

    async def work(own, name):
        claimed = []
        while not producing.done() or await own.database.read(queue.select().limit(1)):
            running.difference_update(claimed)
            verdicts = [own.verdict(job, dice.choice([Action.SUCCEEDED] * 5 + [Action.RELEASED])) for job in claimed]
            result = await own.exchange(verdicts, dice.randint(1, 6), worker=name, trains=bench.trains)
            assert not result.stale
            await eventually(lambda: all(job.seq in jobs for job in result.claimed))  # noqa: B023
            running.update(claimed := result.claimed)
            subjects = Counter(jobs[job.seq].subject_key for job in running if job.keyed)
            assert max(subjects.values(), default=1) == 1
            assert sum(job.train == "limited" for job in running) <= 3
            for job in claimed:
                starts[jobs[job.seq].subject_key, jobs[job.seq].priority].append(job.seq)

    async with AsyncExitStack() as stack, asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        producing = tasks.create_task(produce())
        for number in range(4):
            stack.push_async_callback((own := Bench(database_url)).database.close)
            tasks.create_task(work(own, f"w:{number}:a"))
    assert all(seqs == sorted(seqs) for (subject, _), seqs in starts.items() if subject)
    assert ended.union(*starts.values()) == jobs.keys()


async def test_a_verdict_does_not_count_for_another_job_or_another_claim_with_the_same_numbers(bench):
    await bench.add()
    [job] = await bench.claim()
    assert not await bench.end(job._replace(id=new_job_id()))
    assert not await bench.end(job._replace(claimed_at=job.claimed_at - 1))
    assert await bench.end(job)


async def test_a_job_that_is_given_back_unstarted_keeps_its_place_and_has_had_no_attempt(bench):
    await bench.store.job_writer.add(new := bench.job())
    await bench.add()
    [job] = await bench.claim(1)
    await bench.end(job, Action.UNCLAIMED)
    stored = await bench.store.lookup.by_id(new.id)
    assert (stored.row.attempt, stored.row.started_at, list(stored.attempts)) == (0, None, [])
    [again] = await bench.claim(1)
    assert (again.seq, again.attempt, await bench.end(job, Action.UNCLAIMED)) == (job.seq, 1, False)


async def test_very_many_jobs_that_fall_due_together_delay_no_other_train_priority_or_subject(bench):
    many = await bench.add_all([bench.job(delay=1000) for _ in range(3 * MADE_DUE_AT_ONCE)])
    first_of_subject = await bench.add(subject_key="s", delay=2000)
    await bench.add("b", subject_key="s")
    unrelated = [await bench.add(priority=1, delay=3000), await bench.add("b"), await bench.add("b", delay=3000)]
    future = queue.c.stage == Stage.FUTURE
    await bench.database.write(update(queue).where(future).values(due_at=queue.c.due_at - 5000))

    result = await bench.exchange(slots=6)
    assert sorted(job.seq for job in result.claimed) == [*many[:3], *unrelated]
    assert result.due_in <= 0
    rest = await bench.claim(2 * len(many))
    assert [job.seq for job in rest if job.keyed] == [first_of_subject]


@on_postgres
async def test_beside_an_old_snapshot_claims_skip_what_is_dead_and_miss_nothing(bench, monkeypatch):
    for name, value in [("_SLOW_SEARCH", 0), ("_FEWEST_JOBS", 0), ("_SKIPPED_PER_SECOND_OF_SEARCH", 1e9)]:
        monkeypatch.setattr(f"shunter.store.postgres.floors.{name}", value)
    monkeypatch.setattr("shunter.store.postgres.floors._LONGEST_SKIP", 1000)
    seqs = await bench.add_all([bench.job() for _ in range(5)])
    first, *_ = [job for _ in range(3) for job in await bench.claim(1)]
    await bench.end(first, Action.RELEASED)
    assert await bench.claim_seqs(1) == [seqs[3]]
    urgent = await bench.add(priority=1)
    assert await bench.claim_seqs(1) == [urgent]
    assert sorted(await bench.claim_seqs()) == [first.seq, seqs[4]]


@on_postgres
@pytest.mark.parametrize("behind", [1, 2])
async def test_a_cancel_strands_no_parked_job_that_another_transaction_has_locked(bench, behind):
    head, following, *_ = await bench.add_all([bench.job(subject_key="k") for _ in range(1 + behind)])
    [job] = await bench.claim()
    await bench.end(job, Action.RETRIED, due_in=100)
    [row] = await bench.database.read(queue.select().where(queue.c.seq == head))
    async with bench.database.transaction() as link:
        await wake(bench.database, link, [following])
        assert await bench.store.lifecycle.settle([verdict_on(row, Action.CANCELLED)]) == set()
    assert await bench.store.lifecycle.cancel([head]) == {head}
    assert await bench.claim_seqs() == [following]


@pytest.mark.parametrize("has_run", [False, True])
async def test_a_job_that_is_given_back_keeps_its_subject_only_if_it_has_run(bench, has_run):
    first = await bench.add(subject_key="k")
    [job] = await bench.claim()
    if has_run:
        await bench.end(job, Action.RELEASED)
        [job] = await bench.claim()
    urgent = await bench.add("b", subject_key="k", priority=9)
    assert await bench.claim() == []
    await bench.end(job, Action.UNCLAIMED)
    assert await bench.claim_seqs(trains=["b"]) + await bench.claim_seqs() == [first if has_run else urgent]
