"""The benchmark's app, with trains whose tenant is the order's customer, and a customer's schedule."""

from benchmarks.apps.tally import tally
from benchmarks.apps.trains import Adapter, app
from benchmarks.apps.workload import TENANT_CONCURRENCY, Order, order
from shunter import Principal

__all__ = ["Adapter", "app"]


async def record(input: Order) -> None:
    tally().record(input.number)


def customer_of(input: Order) -> str:
    return input.customer


app.train("shared", tenant=customer_of)(record)
app.train("limited", tenant=customer_of, tenant_concurrency=TENANT_CONCURRENCY)(record)


async def put_schedule(number: int) -> None:
    async with app.running(worker=False):
        await app.put_schedule("plain", "yearly", order(number), cron="0 0 1 1 *", principal=Principal("customer"))
