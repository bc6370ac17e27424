"""What a type checker must see. It is checked, and never run."""

from typing import Any, assert_type

from pydantic import BaseModel

from shunter import App, ChildFailed, RunContext, Signal, SyncRunContext, Train

app = App()


class Note(BaseModel):
    text: str


noted = Signal("noted", Note)


@app.train("async")
async def count(note: Note) -> int:
    return len(note.text)


@app.train("plain")
def shout(note: Note) -> str:
    return note.text.upper()


@app.train("class")
class Weigh(Train[Note, float]):
    async def run(self, input: Note) -> float:
        return 1.0


async def on_the_loop(ctx: RunContext, note: Note) -> None:
    assert_type((await ctx.wait_for(noted, timeout=3)).payload, Note)
    assert_type(await ctx.call(count, note), int)
    assert_type(await ctx.call(shout, note, priority=1), str)
    assert_type(await ctx.call(Weigh, note), float)
    assert_type(await ctx.call("by name"), Any)
    assert_type(await ctx.map(count, [note]), list[int])
    assert_type(await ctx.map(Weigh, [note], return_exceptions=True), list[float | ChildFailed])


def on_a_thread(ctx: SyncRunContext, note: Note) -> None:
    assert_type(ctx.wait_for(noted).payload, Note)
    assert_type(ctx.call(count, note), int)
    assert_type(ctx.map(shout, [note]), list[str])
