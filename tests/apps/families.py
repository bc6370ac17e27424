"""Parents and children that a test can break and hold from outside, through files in FAMILY_FOLDER."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from shunter import App, RunContext, Train


class Part(BaseModel):
    name: str
    subject: str | None = None
    parts: list["Part"] = []


def register(app, folder, **options):
    async def work(name):
        """Fails while the file `broken-NAME` exists, and does not end while `held-NAME` does."""
        with (folder / "started").open("a") as started:
            started.write(f"{name}\n")
        while (folder / f"held-{name}").exists():
            await asyncio.sleep(0.02)
        if (folder / f"broken-{name}").exists():
            raise ValueError(name)
        return name

    @app.train("build", **options)
    class Build(Train):
        def queue_subject_key(self, input):
            return input.subject

        async def run(self, input: Part, ctx: RunContext) -> str:
            name = await ctx.junction("work", work, input.name)
            return f"{name}({' '.join(await ctx.map('build', input.parts))})" if input.parts else name

    return app


app = register(App(), Path(os.environ.get("FAMILY_FOLDER", ".")))
