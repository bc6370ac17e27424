"""Replicas whose versions of an input model differ, as they do during a deploy."""

import pytest
from pydantic import BaseModel
from sqlalchemy import update

from shunter import Train
from shunter.store.tables import jobs, models
from tests.worker.support import ended, settle


class Mail(BaseModel):
    to: str


class LocalMail(Mail):
    locale: str = "en"


class LaterMail(LocalMail):
    urgent: bool = False


@pytest.fixture
def replica(make_app):
    def replica(model):
        app = make_app()

        @app.train("mail")
        class Send(Train[model, str]):
            def queue_subject_key(self, input):
                return input.to

            async def run(self, input):
                replica.sent.append((input.to, getattr(input, "locale", None)))
                return model.__name__

        return app

    replica.sent = []
    return replica


async def let_two_hours_pass(app):
    await app.runtime.store.database.write(update(jobs).values(created_at=jobs.c.created_at - 7200))
    await app.runtime.store.database.write(update(models).values(accepted_at=models.c.accepted_at - 7200))


async def test_an_old_worker_beside_a_new_one_fails_none_of_the_new_jobs(replica):
    async with replica(Mail).running(), replica(LocalMail).running() as new:
        accepted = await new.enqueue_many("mail", [{"to": str(n), "locale": "de"} for n in range(200)])
        done = [await ended(new, job) for job in accepted]
    assert {(job.output, job.attempt, len(job.attempts)) for job in done} == {("LocalMail", 1, 1)}


async def test_a_job_that_is_left_keeps_its_place_and_the_old_worker_runs_those_it_can_read(replica):
    async with replica(LocalMail).running(worker=False) as new:
        inputs = [{"to": "a", "locale": "de"}, {"to": "a"}, {"to": "b"}]
        left, behind, readable = await new.enqueue_many("mail", inputs)
    async with replica(Mail).running() as old:
        assert (await ended(old, readable)).output == "Mail"
        await settle(old)
        job = await old.job(left.id)
        assert (job.state, job.attempt, job.attempts, job.started_at) == ("queued", 0, [], None)
        async with replica(LocalMail).running():
            await ended(old, behind)
    assert [(to, locale == "de") for to, locale in replica.sent] == [("b", False), ("a", True), ("a", False)]


async def test_it_is_left_while_a_process_has_its_model_and_fails_only_an_hour_after_that_accepted_a_job(replica):
    async with replica(Mail).running() as old:
        async with replica(LocalMail).running(worker=False) as new:
            await old.pause("mail")
            job = await new.enqueue("mail", {"to": "a", "locale": "de"})
            await let_two_hours_pass(old)
            await old.resume("mail")
            await settle(old)
            assert (await old.job(job.id)).state == "queued"
        await old.runtime.worker.unreadable.recheck()
        await settle(old)
        assert (await old.job(job.id)).state == "queued", "it noted its last job as it left"
    async with replica(Mail).running(worker=False) as old:
        await let_two_hours_pass(old)
    async with replica(Mail).running() as old:
        assert (await ended(old, job)).error.code == "input_incompatible"


async def test_a_third_version_that_can_read_a_left_job_runs_it(replica):
    async with replica(LocalMail).running(worker=False) as new:
        job = await new.enqueue("mail", {"to": "a", "locale": "de"})
    async with replica(Mail).running() as old:
        await settle(old)
    async with replica(LaterMail).running() as later:
        assert (await ended(later, job)).output == "LaterMail"
