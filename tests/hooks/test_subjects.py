"""Subject keys, from the enqueue to the run."""

import asyncio
import random
from collections import defaultdict

import pytest

from shunter import Item, Train
from shunter.errors import InvalidSubjectKey
from tests.apps.hooks import Logged
from tests.support.hooks import (
    Ask,
    Gate,
    add_note,
    do_nothing,
    drain,
    ended,
    flush_note,
    hook_of,
    notes,
    nothing_is_left,
    run_of,
    train,
)  # fmt: skip
from tests.support.wire import problem

NO_POLLS = {"poll_interval": 3600}


def ask(text, subject="s"):
    return {"text": text, "subject": subject}


async def test_a_key_that_is_blank_unstorable_or_too_long_is_refused_before_the_hook(app, served):
    keys = ["", " \t\n", "\u00a0\u2003", "a\0b", "a\ud800", "😀" * 513, 7, b"bytes", "😀" * 512]

    @app.train("keyed")
    class _(Train[Ask, None]):
        def queue_subject_key(self, input):
            return keys[int(input.text)]

        async def on_queue(self, input, ctx):
            await add_note(input, ctx)

        async def run(self, input): ...

    async with served(app, worker=False) as client:
        for position in range(len(keys) - 1):
            with pytest.raises(InvalidSubjectKey, match="of keyed"):
                await app.enqueue("keyed", {"text": str(position)})
        assert problem(await client().post("/v1/trains/keyed/enqueue", json=ask("0"))) == (422, "invalid_subject_key")
        await nothing_is_left(app)
        assert (await app.job((await app.enqueue("keyed", {"text": "-1"})).id)).subject_key == "😀" * 512


async def test_keys_are_compared_exactly_across_trains_and_none_is_no_key(make_app):
    app, gate = make_app(**NO_POLLS), Gate()
    train(app, "one", keyed=True, work=gate)
    train(app, "other", keyed=True, work=gate)
    subjects = ["é", "É", "e\u0301", "é ", None, None]
    async with app.running():
        first, *_ = await app.enqueue_many("one", [ask("free", subject) for subject in subjects])
        blocked = await app.enqueue("other", ask("blocked", "é"))
        await ended(app, await app.enqueue("plain", {"text": "plain"}))
        await gate.reached(len(subjects))
        assert "blocked" not in app.ran
        assert [(await app.job(job.id)).waiting_on for job in (first, blocked)] == [None, first.id]
        gate.open()
        assert (await ended(app, blocked)).state == "succeeded"


async def test_a_subject_runs_by_priority_then_age_and_nothing_overtakes_a_job_that_has_started(make_app):
    app, gate = make_app(**NO_POLLS), Gate()

    @run_of(app, "keyed", keyed=True, retries=1, backoff=0.1)
    async def _(input, ctx):
        if input.text == "first" and ctx.attempt == 1:
            await gate(input, ctx)
            raise ConnectionError

    async with app.running():
        await app.enqueue("keyed", ask("first"))
        await gate.reached()
        priorities = {"low": 0, "high": 5, "higher": 31, "high too": 5, "low too": 0}
        waiting = await app.enqueue_many("keyed", [Item(ask(text), priority=p) for text, p in priorities.items()])
        gate.open()
        await ended(app, waiting[-1])
    assert app.ran == ["first", "first", "higher", "high", "high too", "low", "low too"]


async def test_a_job_that_is_staged_or_not_yet_due_blocks_nothing(make_app):
    app, gate = make_app(**NO_POLLS), Gate()
    train(app, "keyed", keyed=True)
    train(app, "deferring", keyed=True, hook=gate, defer=True)
    async with app.running():
        await app.enqueue("keyed", ask("future"), delay=3600, priority=9)
        staged = asyncio.create_task(app.enqueue("deferring", ask("staged"), priority=9))
        await gate.reached()
        await ended(app, await app.enqueue("keyed", ask("due")))
        gate.open()
        await ended(app, await staged)
    assert app.ran == ["due", "staged"]


async def test_a_job_that_is_still_in_its_hook_when_the_one_before_it_ends_starts_when_it_commits(make_app):
    app, running, hooking = make_app(**NO_POLLS), Gate(), Gate()
    train(app, "a", keyed=True, work=running)

    @hook_of(app, "b", keyed=True)
    async def _(input, ctx):
        single_writer = app.runtime.store.database.single_writer  # where a flush would keep A from ending
        await (add_note if single_writer else flush_note)(input, ctx)
        await hooking(input, ctx)

    async with app.running():
        a = await app.enqueue("a", ask("a"))
        b = asyncio.create_task(app.enqueue("b", ask("b")))
        await running.reached()
        await hooking.reached()
        running.open()
        assert (await ended(app, a)).state == "succeeded"
        hooking.open()
        assert (await ended(app, await b)).state == "succeeded"
        assert await notes(app) == ["b"]


async def test_any_end_of_the_blocker_frees_its_subject_without_a_poll(make_app, served):
    app, gate = make_app(**NO_POLLS), Gate()
    train(app, "next", keyed=True)
    train(app, "paused", keyed=True)

    @run_of(app, "head", keyed=True)
    async def _(input, ctx):
        await gate(input, ctx)
        if input.text == "failed":
            raise ValueError

    async def open_gate(_):
        gate.open()

    cases = [
        ("head", "succeeded", open_gate),
        ("head", "failed", open_gate),
        ("head", "cancelled", app.cancel),
        ("paused", "cancelled", app.cancel),
        ("paused", "succeeded", lambda _: app.resume("paused")),
    ]
    async with served(app) as client:
        await app.pause("paused")
        for name, state, end in cases:
            gate.close()
            head = await app.enqueue(name, ask(state))
            behind = await app.enqueue_many("next", [ask("second"), ask("third")])
            await ended(app, await app.enqueue("plain"))  # the worker has looked at them
            shown = [(await client("operator").get(f"/v1/jobs/{job.id}")).json() for job in behind]
            assert [(job["state"], job["waiting_on"]) for job in shown] == [("queued", str(head.id))] * 2
            await end(head.id)
            assert [(await ended(app, job)).state for job in (head, *behind)] == [state, "succeeded", "succeeded"]


async def test_a_failed_job_holds_its_subject_until_it_is_acknowledged_or_requeued_into_its_place(app):
    broken = True

    async def work(input, ctx):
        if broken and input.text == "head":
            raise ValueError

    holders = {"hookless": {}, "hooked": {"hook": do_nothing}, "deferring": {"hook": do_nothing, "defer": True}}
    for name, options in holders.items():
        train(app, name, keyed=True, work=work, hold_subject_on_failure=True, **options)

    async with app.running(worker=False):
        for name, release in [("hookless", app.acknowledge), *((name, app.requeue) for name in holders)]:
            broken = True
            head = await app.enqueue(name, ask("head"))
            await drain(app)
            behind = await app.enqueue(name, ask("behind"), priority=9)
            await drain(app)
            assert (await app.job(behind.id)).waiting_on == head.id
            broken, app.ran[:] = False, []
            await release(head.id)
            await drain(app)
            assert app.ran == (["head", "behind"] if release == app.requeue else ["behind"])


async def test_a_subject_with_one_job_retrying_and_100_waiting_delays_no_other(make_app):
    app = make_app(worker_concurrency=1, **NO_POLLS)

    @run_of(app, "keyed", keyed=True, retries=1, backoff=3600)
    async def _(input, ctx):
        if input.text == "retrying":
            raise ValueError

    async with app.running():
        await app.enqueue_many("keyed", [ask("retrying"), *[ask("waiting")] * 100])
        await ended(app, await app.enqueue("keyed", ask("other", "another subject")))
    assert app.ran == ["retrying", "other"]


async def test_two_replicas_never_overlap_or_reorder_a_subject(make_app):
    replicas, chance = [make_app(worker_concurrency=3) for _ in range(2)], random.Random(3)
    busy, order = set(), defaultdict(list)

    async def work(input, ctx):
        assert input.subject not in busy
        busy.add(input.subject)
        order[input.subject].append(int(input.text))
        await asyncio.sleep(chance.random() / 500)
        busy.remove(input.subject)

    for app in replicas:
        train(app, "keyed", keyed=True, work=work)

    async def feed(subject):
        return [await chance.choice(replicas).enqueue("keyed", ask(str(n), subject)) for n in range(10)][-1]

    async with replicas[0].running(), replicas[1].running():
        for last in await asyncio.gather(*map(feed, "abcde")):
            await ended(app, last)
    assert order == {subject: list(range(10)) for subject in "abcde"}


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_on_four_worker_processes_the_jobs_of_a_subject_never_overlap_or_change_order(
    app, start, database_url, tmp_path
):
    log, chance = tmp_path / "steps", random.Random(4)
    options = {"database_url": database_url, "env": {"STEP_LOG": str(log)}, "database_timeout": 30}
    workers = [start("worker", "tests.apps.hooks:app", worker_concurrency=3, **options) for _ in range(4)]
    for name in ("left", "right"):
        app.train(name, retries=1, backoff=0.02)(Logged)
    expected = defaultdict(list)

    async def feed(subject):
        """Some as a backlog and some one by one, so that the subject is both busy and free when a job arrives."""
        number = 0
        while number < 100:
            steps = [
                {"subject": subject, "number": number + n, "fails_once": chance.random() < 0.05}
                for n in range(chance.choice([1, 1, 1, 8]))
            ]
            number += len(steps)
            for step in steps:
                expected[subject] += [("start", step["number"]), ("end", step["number"])] * (1 + step["fails_once"])
            *_, last = await app.enqueue_many(chance.choice(["left", "right"]), steps)
            if chance.random() < 0.2:
                await ended(app, last)
        assert (await app.job(last.id, wait=80)).state == "succeeded"

    for worker in workers:
        worker.ready()
    async with app.running(worker=False):
        await asyncio.gather(*(feed(f"subject-{n}") for n in range(20)))

    seen, processes = defaultdict(list), set()
    for subject, event, number, process in map(str.split, log.read_text().splitlines()):
        seen[subject].append((event, int(number)))
        processes.add(process)
    assert seen == expected
    assert len(processes) == 4
