"""Trains for the tests of hooks and subjects that need real processes."""

import asyncio
import os
import random
from pathlib import Path

from pydantic import BaseModel

from shunter import App, RunContext, Train

app = App()


class Step(BaseModel):
    subject: str = ""
    number: int = 0
    fails_once: bool = False


@app.train("stuck")
class Stuck(Train[Step, None]):
    defer_queue_promotion = True

    async def on_queue(self, input, ctx):
        await asyncio.Event().wait()

    async def run(self, input): ...


class Logged(Train[Step, None]):
    """Appends to one file, which therefore has every start and end of every process in their true order."""

    def queue_subject_key(self, input):
        return input.subject

    async def run(self, input, ctx: RunContext):
        with Path(os.environ["STEP_LOG"]).open("ab", buffering=0) as log:
            log.write(f"{input.subject} start {input.number} {os.getpid()}\n".encode())
            await asyncio.sleep(random.uniform(0, 0.004))
            log.write(f"{input.subject} end {input.number} {os.getpid()}\n".encode())
        if input.fails_once and ctx.attempt == 1:
            raise ConnectionError


for name in ("left", "right"):
    app.train(name, retries=1, backoff=0.02)(Logged)
