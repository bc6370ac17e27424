"""An app with 200 more trains, which take turns at the orders."""

import asyncio

from benchmarks.apps import trains
from benchmarks.apps.tally import tally
from benchmarks.apps.trains import CALLER, app
from benchmarks.apps.workload import Order

__all__ = ["Adapter", "app"]

TRAINS = 200


async def record(input: Order) -> None:
    tally().record(input.number)


for number in range(TRAINS):
    app.train(f"train-{number}")(record)


class Adapter(trains.Adapter):
    async def fill(self, train: str, orders: list[Order]) -> None:
        bodies = [(f"train-{order.number % TRAINS}", order.model_dump_json().encode()) for order in orders]
        await asyncio.gather(*(app.enqueue(name, body, principal=CALLER) for name, body in bodies))
