"""The app with its guarantees taken away, for the checker to catch."""

import asyncio
import contextvars

from shunter import Settings
from tests.chaos.trains import Hooked, HookRow, Keyed, app


async def write_apart_from_the_job(self, input, ctx):
    async def write():
        async with app.session() as session:
            session.add(HookRow(job=str(ctx.job_id)))

    await asyncio.create_task(write(), context=contextvars.Context())  # inside the hook, Shunter would refuse it


app.settings = Settings(keep_succeeded=1)  # so that accepted jobs go missing
Hooked.write = write_apart_from_the_job
Keyed.queue_subject_key = lambda self, input: None
