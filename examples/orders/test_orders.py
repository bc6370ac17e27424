from datetime import timedelta

from orders import Approval, Line, Order, Parcel, app, approved, fulfil

from shunter.testing import sandbox

ORDER = Order(lines=[Line(item="tea", cents=300), Line(item="unicorn", cents=900)])


async def test_an_approved_order_is_packed_and_what_is_missing_is_refunded() -> None:
    async with sandbox(app) as queue:
        job = await app.enqueue(fulfil, ORDER)
        await queue.drain(due_only=True)
        await queue.advance(timedelta(days=2))
        await app.signal(job.id, approved, Approval())
        await queue.drain()
        assert (await app.job(job.id)).output == [Parcel(item="tea")]
        assert [payment.input["cents"] for payment in await queue.jobs("orders.pay")] == [1200, -900]


async def test_an_order_that_nobody_approves_is_not_charged() -> None:
    async with sandbox(app) as queue:
        await app.enqueue(fulfil, ORDER)
        await queue.drain()
        assert [job.state for job in await queue.jobs()] == ["failed"]
