from urllib.parse import quote

import pytest

from shunter import App, RunContext, Settings, Signal
from shunter.testing import sandbox
from tests.support.pgbouncer import pgbouncer

go = Signal("go")


@pytest.mark.slow
async def test_a_signal_reaches_its_job_behind_a_pooler_in_a_schema_of_any_name(postgres_url):
    app = App(Settings(database_timeout=30))

    @app.train("waits", signals=[go])
    async def waits(ctx: RunContext) -> None:
        await ctx.wait_for(go)

    with pgbouncer(postgres_url, 5) as url:
        async with sandbox(app, database_url=f"{url}?schema={quote('Odd $1 $$ %s')}") as queue:
            job = await app.enqueue(waits)
            await queue.drain()
            await app.signal(job, go)
            await queue.drain()
            assert (await app.job(job.id)).state == "succeeded"
