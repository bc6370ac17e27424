"""Trains that a test can hold, release and watch from outside, through files in FAULT_FOLDER."""

import asyncio
import os
import signal
import time
from pathlib import Path

from pydantic import BaseModel
from sqlalchemy import text

from shunter import App, RunContext, SyncRunContext, Train


class Step(BaseModel):
    name: str = "job"
    subject: str | None = None
    held: bool = False  # until a file named NAME-ATTEMPT appears


def register(app, folder):
    def note(event):
        with (folder / "events").open("a") as events:
            events.write(f"{event}\n")

    def is_held(step, ctx):
        return step.held and not (folder / f"{step.name}-{ctx.attempt}").exists()

    def block(step, ctx):
        note(f"start {step.name} {ctx.attempt}")
        while is_held(step, ctx):
            time.sleep(0.02)
        note(f"end {step.name} {ctx.attempt}")
        return ctx.attempt

    async def wait(step, ctx):
        note(f"start {step.name} {ctx.attempt}")
        try:
            while is_held(step, ctx):
                await asyncio.sleep(0.02)
        finally:
            note(f"end {step.name} {ctx.attempt}")
        return ctx.attempt

    class Keyed(Train):
        def queue_subject_key(self, input):
            return input.subject

    @app.train("await", direct_run=True)
    class Await(Keyed):
        async def run(self, input: Step, ctx: RunContext) -> int:
            return await wait(input, ctx)

    @app.train("once", at_most_once=True, retries=3)
    class Once(Await):
        async def on_end(self, input, job, ctx):
            note(f"on_end {input.name} {job.state}")

    @app.train("block")
    class Block(Keyed):
        async def run(self, input: Step, ctx: RunContext) -> int:
            return block(input, ctx)

    app.train("block.briefly", timeout=6)(type("Briefly", (Block,), {}))

    @app.train("thread")
    class Thread(Keyed):
        def run(self, input: Step, ctx: SyncRunContext) -> int:
            return block(input, ctx)

    @app.train("thread.steps")
    class ThreadSteps(Keyed):
        def run(self, input: Step, ctx: SyncRunContext) -> int:
            try:
                return ctx.junction("block", block, input, ctx)
            finally:
                note(f"left {input.name} {ctx.attempt}")

    @app.train("steps")
    async def steps(input: Step, ctx: RunContext) -> int:
        await ctx.junction("first", note, f"first {input.name}")
        ctx.progress(1, 2)
        return await ctx.junction("second", wait, input, ctx)

    @app.train("hog")
    async def hog(input: Step, ctx: RunContext) -> int:
        """Takes every connection that trains, hooks and lookups use."""
        database = app.runtime.store.database
        pools = {database.hooks, database.reads}
        links = [(pool, await pool.acquire()) for pool in pools for _ in range(pool.size)]
        try:
            return await wait(input, ctx)
        finally:
            for pool, link in links:
                pool.release(link)

    @app.train("hooked")
    class Hooked(Await):
        async def on_queue(self, input, ctx):
            await ctx.session.exec(text("SELECT 1"))

    @app.train("poison")
    async def poison(input: Step, ctx: RunContext) -> None:
        await wait(input, ctx)
        os.kill(os.getpid(), signal.SIGKILL)

    @app.train("exit")
    async def exit_in_a_task() -> None:
        async def leave():
            raise SystemExit(3)

        await asyncio.create_task(leave())

    @app.train("plain")
    async def plain(input: Step) -> str:
        return input.name

    return app


app = register(App(), Path(os.environ.get("FAULT_FOLDER", ".")))
