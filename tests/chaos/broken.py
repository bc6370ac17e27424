"""The app with its guarantees taken away, for the checker to catch."""

from tests.chaos.trains import Hooked, HookRow, Keyed, app


async def write_apart_from_the_job(self, input, ctx):
    async with app.session() as session:
        session.add(HookRow(job=str(ctx.job_id)))


Hooked.write = write_apart_from_the_job
Keyed.queue_subject_key = lambda self, input: None
