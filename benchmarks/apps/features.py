"""The benchmark's app, with a train added for each feature that no peer is measured on."""

from sqlmodel import select

from benchmarks.apps.documents import Document
from benchmarks.apps.drafts import Draft
from benchmarks.apps.hooked import Drafted
from benchmarks.apps.tally import tally
from benchmarks.apps.trains import Adapter, Keyed, app
from benchmarks.apps.workload import Order, order
from shunter import QueueContext, RunContext

__all__ = ["Adapter", "app"]

JUNCTIONS = 3
FAN_OUT = 50_000
SUBJECTS = 1000


async def record(input: Order) -> None:
    tally().record(input.number)


app.train("child")(record)
app.train("concurrent", concurrency=500)(record)
app.train("rated", rate=(1_000_000, 60))(record)
app.train("throttled", rate=(1, 3600))(record)


@app.train("document")
async def document(input: Document) -> None:
    tally().record(input.number)


@app.train("deferred")
class Deferred(Drafted):
    defer_queue_promotion = True

    async def on_queue(self, input: Order, ctx: QueueContext) -> None:
        pass


@app.train("querying")
class Querying(Drafted):
    async def on_queue(self, input: Order, ctx: QueueContext) -> None:
        if (await ctx.session.exec(select(Draft).where(Draft.job_id == ctx.job_id))).first() is None:
            await super().on_queue(input, ctx)


@app.train("drafted-keyed")
class DraftedAndKeyed(Drafted, Keyed):
    pass


@app.train("parent")
class Parent(Drafted):
    async def on_queue(self, input: Order, ctx: QueueContext) -> None:
        await ctx.enqueue("child", input)


@app.train("junctions")
async def junctions(input: Order, ctx: RunContext) -> None:
    async def step() -> int:
        return input.cents

    tally().record(input.number)
    for _ in range(JUNCTIONS):
        await ctx.junction("step", step)


@app.train("fan-out")
async def fan_out(ctx: RunContext) -> None:
    tally().record(0)
    await ctx.enqueue_many("keyed", (order(number, SUBJECTS) for number in range(1, FAN_OUT + 1)))


app.schedule("fan-out", "fan-out", cron="0 0 29 2 *")
