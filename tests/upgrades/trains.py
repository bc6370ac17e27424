"""An app that runs unchanged on 0.1.0 and on this build. Run as a script, it fills a database and dies."""

import asyncio
import dataclasses
import json
import os
from pathlib import Path

from pydantic import BaseModel, SecretStr

from shunter import App, RunContext, Train


class Step(BaseModel):
    name: str = "job"
    subject: str | None = None
    token: SecretStr | None = None


def register(app, folder):
    def note(event):
        with (folder / "events").open("a") as events:
            events.write(f"{event}\n")
        return event

    async def until_open():
        while not (folder / "open").exists():
            await asyncio.sleep(0.02)

    class Keyed(Train[Step, str]):
        def queue_subject_key(self, input):
            return input.subject

        async def run(self, input):
            return note(input.name) + (input.token.get_secret_value() if input.token else "")

    app.train("echo")(type("Echo", (Keyed,), {}))
    app.train("paused")(type("Paused", (Keyed,), {}))

    @app.train("gated", concurrency=2)
    class Gated(Keyed):
        async def run(self, input: Step, ctx: RunContext):
            first = await ctx.junction("step", note, f"{input.name} step 1")
            second = await ctx.junction("step", note, f"{input.name} step 2")
            await until_open()
            return f"{first}, {second}"

    @app.train("flaky", retries=1, backoff=3600)
    @app.train("broken", hold_subject_on_failure=True)
    class Broken(Keyed):
        async def run(self, input):
            if not (folder / "open").exists():
                raise OSError("It is shut.")
            return note(input.name)

    @app.train("staged")
    class Staged(Keyed):
        defer_queue_promotion = True

        async def on_queue(self, input, ctx):
            note(f"staged {ctx.job_id}")
            await asyncio.Future()

    @app.train("watched")
    class Watched(Keyed):
        async def on_end(self, input, job, ctx):
            await until_open()
            note(f"on_end {input.name}")

    app.schedule("hourly", "echo", {"name": "tick"}, every=3600)
    app.schedule("then", "echo", {"name": "then"}, after="hourly")
    return app


async def shown(app, job_id):
    return json.loads(json.dumps(dataclasses.asdict(await app.job(job_id)), default=str))


async def fill(app, folder):
    ids = {}

    async def add(name, train, until=lambda job: job.state.ended, subject=None, **options):
        ids[name] = (await app.enqueue(train, {"name": name, "subject": subject, "token": "!"}, **options)).id
        while until and not until(await app.job(ids[name])):
            await asyncio.sleep(0.02)

    async with app.running():
        await app.pause("paused")
        await add("succeeded", "echo", idempotency_key="once")
        await add("owes on_end", "watched")
        await add("failed", "broken")
        await add("held", "broken", subject="held")
        await add("behind held", "echo", None, subject="held")
        await add("retrying", "flaky", lambda job: job.attempt == 1 and job.state == "queued")
        await add("running", "gated", lambda job: sum(one.state == "succeeded" for one in job.junctions) == 2, "busy")
        await add("behind running", "echo", None, subject="busy")
        await add("paused", "paused", None, priority=7)
        await add("future", "echo", None, delay=3600)
        await add("cancelled", "echo", None, delay=3600)
        await app.cancel(ids["cancelled"])
        staging = asyncio.create_task(app.enqueue("staged"))
        while not (staged := [line for line in (folder / "events").read_text().splitlines() if "staged" in line]):
            await asyncio.sleep(0.02)
        ids["staged"] = type(ids["failed"])(staged[0].split()[1])
        print(json.dumps({name: await shown(app, job_id) for name, job_id in ids.items()}), flush=True)
        assert not staging.done()
        os._exit(0)


FOLDER = Path(os.environ.get("UPGRADE_FOLDER", "."))
app = register(App(), FOLDER)

if __name__ == "__main__":
    asyncio.run(fill(app, FOLDER))
