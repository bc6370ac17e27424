"""The benchmark's app with a hook. It is apart, so that the other workers import no more than the peers' do."""

from benchmarks.apps.drafts import Draft
from benchmarks.apps.tally import tally
from benchmarks.apps.trains import Adapter, app
from benchmarks.apps.workload import Order
from shunter import QueueContext, Train

__all__ = ["Adapter", "Drafted", "app"]


@app.train("drafted")
class Drafted(Train[Order, None]):
    async def on_queue(self, input: Order, ctx: QueueContext) -> None:
        ctx.session.add(Draft(job_id=ctx.job_id, customer=input.customer, cents=input.cents))

    async def run(self, input: Order) -> None:
        tally().record(input.number)
