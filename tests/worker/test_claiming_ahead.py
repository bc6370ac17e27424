"""A worker whose jobs are short claims a few more than it has slots for."""

import asyncio

import pytest

from shunter import App
from tests.support.waiting import eventually
from tests.worker.support import Note, ended, job_once


@pytest.fixture
def busy(make_app, monkeypatch):
    """An app with two slots that claims ahead from the start, and whose train waits for `app.gate`."""
    monkeypatch.setattr("shunter.worker.end_rate.EndRate.ahead", property(lambda _: busy.ahead))
    busy = make_app(worker_concurrency=2)
    busy.gate, busy.started, busy.ahead = asyncio.Event(), [], 10

    @busy.train("wait")
    async def wait(input: Note) -> None:
        busy.started.append(input.text)
        await busy.gate.wait()

    return busy


async def claimed_ahead(app: App):
    async with app.running(worker=False):
        return await app.enqueue_many("wait", [Note(text=str(n)) for n in range(6)])


async def test_no_more_run_than_there_are_slots_and_the_rest_go_back_at_no_cost(busy):
    jobs = await claimed_ahead(busy)
    async with busy.running():
        await eventually(lambda: len(busy.started) == 2)
        busy.ahead = 0
        given_back = await job_once(busy, jobs[-1], lambda job: job.state == "queued")
        assert (given_back.attempt, given_back.attempts, busy.started) == (0, [], ["0", "1"])
        busy.gate.set()
        assert [(await ended(busy, job)).attempt for job in jobs] == [1] * 6
    assert busy.started == list("012345")


async def test_a_shutdown_starts_none_of_them(busy, monkeypatch):
    monkeypatch.setattr("shunter.worker.slots._LONGEST_WAIT", 1000)
    jobs = await claimed_ahead(busy)
    async with busy.running():
        await job_once(busy, jobs[-1], lambda job: job.state == "running" and len(busy.started) == 2)
        draining = busy.runtime.begin_shutdown()
        busy.gate.set()
        await draining
        states = [(job.state, job.attempt) for job in [await busy.job(job.id) for job in jobs]]
    assert (states, busy.started) == ([("succeeded", 1)] * 2 + [("queued", 0)] * 4, ["0", "1"])


async def test_a_later_job_of_a_higher_priority_starts_before_them(busy, monkeypatch):
    monkeypatch.setattr("shunter.worker.slots._LONGEST_WAIT", 1000)
    jobs = await claimed_ahead(busy)
    async with busy.running():
        await job_once(busy, jobs[-1], lambda job: job.state == "running")
        urgent = await busy.enqueue("wait", Note(text="urgent"), priority=1)
        await eventually(lambda: busy.runtime.worker.slots.held == 7)
        busy.gate.set()
        await ended(busy, urgent)
    assert busy.started[:3] == ["0", "1", "urgent"]


async def test_a_quick_train_gets_free_slots_beside_a_slow_trains_backlog(make_app):
    app, started, turn = make_app(worker_concurrency=2), [], asyncio.Semaphore(0)

    @app.train("slow")
    async def slow() -> None:
        started.append("slow")
        await turn.acquire()

    @app.train("quick")
    async def quick() -> None:
        started.append("quick")

    async with app.running():
        await app.enqueue_many("slow", [None] * 50)
        await eventually(lambda: len(started) == 2)
        job = await app.enqueue("quick")
        turn.release()
        assert (await ended(app, job)).state == "succeeded"
    assert started[:3] == ["slow", "slow", "quick"]
