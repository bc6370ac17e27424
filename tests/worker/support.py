import asyncio

from pydantic import BaseModel

from shunter import Train
from tests.support.waiting import eventually


class Note(BaseModel):
    text: str = ""
    subject: str | None = None


class Keyed(Train):
    def queue_subject_key(self, input):
        return input.subject


async def ended(app, accepted):
    job = await app.job(accepted.id, wait=30)
    assert job.state.ended, job
    return job


async def job_once(app, accepted, condition):
    """The job, as soon as the condition holds of it."""

    async def matching():
        job = await app.job(accepted.id)
        return condition(job) and job

    return await eventually(matching)


async def running(app, accepted):
    return await job_once(app, accepted, lambda job: job.state == "running")


async def for_ever():
    await asyncio.Future()


def outcomes(job):
    return [attempt.outcome for attempt in job.attempts]


async def settle(app):
    """Returns once the worker has looked for work and found none that it may start."""
    assert await app.runtime.worker.until_idle(30)
