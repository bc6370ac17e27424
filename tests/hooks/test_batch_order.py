"""The hooked items of one subject share commits, and still commit in order."""

import asyncio
import random

import pytest
from sqlmodel import select

from shunter import Refused, ShunterError
from shunter.core.options import Options
from shunter.core.principal import Caller
from tests.support.hooks import Note, add_note, hook_of, jobs, notes, train


def record_commits(app, monkeypatch):
    """Gives a list that gets the ids of the jobs in each commit."""
    job_writer, commits = app.runtime.store.job_writer, []
    notify = job_writer.count_and_notify

    def record(new, *superseded):
        commits.append([job.id for job in new])
        notify(new, *superseded)

    monkeypatch.setattr(job_writer, "count_and_notify", record)
    return commits


async def test_hooks_of_one_subject_that_only_add_rows_share_commits(app, monkeypatch):
    train(app, "hooked", hook=add_note, keyed=True)
    async with app.running(worker=False):
        commits = record_commits(app, monkeypatch)
        async with app.runtime.store.database.transaction():
            pass  # so that the first commit need not wait for a new connection
        accepted = await app.enqueue_many("hooked", [{"text": str(n), "subject": "s"} for n in range(100)])
    assert [job_id for commit in commits for job_id in commit] == [job.id for job in accepted]
    assert len(commits) < 100


@pytest.mark.parametrize("seed", range(3))
async def test_each_subject_commits_in_order_and_a_query_sees_the_earlier_items(app, monkeypatch, seed):
    chance = random.Random(seed)
    kinds = ["add"] * 6 + ["nothing", "query", "refuse", "clash", "sleep"]
    plan = [(chance.choice(kinds), chance.choice("aaab")) for _ in range(60)]
    seen = {}

    @hook_of(app, "hooked", keyed=True)
    async def _(input, ctx):
        kind, _ = plan[number := int(input.text)]
        if kind == "refuse":
            raise Refused("No.")
        if kind == "sleep":
            await asyncio.sleep(0.005)
        if kind == "query":
            seen[number] = set(await ctx.session.exec(select(Note.text)))
        if kind != "nothing":
            ctx.session.add(Note(text="taken" if kind == "clash" else input.text))

    async with app.running(worker=False):
        async with app.session() as session:
            session.add(Note(text="taken"))
        commits = record_commits(app, monkeypatch)
        items = [({"text": str(n), "subject": subject}, Options()) for n, (_, subject) in enumerate(plan)]
        results = await app.runtime.admission.enqueue_batch(app.trains["hooked"], items, Caller(None))
        kept = [n for n, (kind, _) in enumerate(plan) if kind not in ("refuse", "clash")]
        with_rows = [n for n in kept if plan[n][0] != "nothing"]
        assert [n for n, result in enumerate(results) if not isinstance(result, ShunterError)] == kept
        assert [job.id for job in await jobs(app)] == [results[n].id for n in kept]
        assert await notes(app) == sorted(["taken", *map(str, with_rows)])

    number_of = {results[n].id: n for n in kept}
    committed = [number_of[job_id] for commit in commits for job_id in commit]
    for subject in "ab":
        assert [n for n in committed if plan[n][1] == subject] == [n for n in kept if plan[n][1] == subject]
    for number, texts in seen.items():
        assert texts >= {str(n) for n in with_rows if n < number and plan[n][1] == plan[number][1]}
