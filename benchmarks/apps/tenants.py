"""The benchmark's app, with trains whose tenant is the order's customer, and a customer with many schedules."""

import asyncio

from benchmarks.apps.tally import tally
from benchmarks.apps.trains import Adapter, app
from benchmarks.apps.workload import TENANT_CONCURRENCY, Order, order
from shunter import Principal

__all__ = ["Adapter", "app"]

_PUT_AT_ONCE = 1000


async def record(input: Order) -> None:
    tally().record(input.number)


def customer_of(input: Order) -> str:
    return input.customer


app.train("shared", tenant=customer_of)(record)
app.train("limited", tenant=customer_of, tenant_concurrency=TENANT_CONCURRENCY)(record)


async def put_schedules(first: int, count: int) -> None:
    """Each enqueues one order, once a year."""
    owner, numbers = Principal("customer"), range(first, first + count)
    async with app.running(worker=False):
        for start in range(0, count, _PUT_AT_ONCE):
            await asyncio.gather(
                *(
                    app.put_schedule("plain", f"order-{number}", order(number), cron="0 0 1 1 *", principal=owner)
                    for number in numbers[start : start + _PUT_AT_ONCE]
                )
            )
