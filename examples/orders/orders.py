"""An order waits for its approval, is charged, cools off and is packed line by line."""

import asyncio
from datetime import timedelta

from pydantic import BaseModel

from shunter import App, ChildFailed, Refused, RunContext, Signal

app = App()


class Line(BaseModel):
    item: str
    cents: int


class Order(BaseModel):
    lines: list[Line]


class Approval(BaseModel):
    note: str = ""


class Payment(BaseModel):
    key: str  # the bank makes one payment for each key, however often it is asked
    cents: int


class Parcel(BaseModel):
    item: str


approved = Signal("approved", Approval)


@app.train("orders.pay", retries=5)
async def pay(payment: Payment) -> None:
    await asyncio.sleep(0.1)  # a call to the bank


@app.train("orders.pack")
async def pack(line: Line) -> Parcel:
    if line.item == "unicorn":
        raise Refused("That is out of stock.")
    return Parcel(item=line.item)


@app.train("orders.fulfil", signals=[approved])
async def fulfil(order: Order, ctx: RunContext) -> list[Parcel]:
    try:
        await ctx.wait_for(approved, timeout=timedelta(days=3))
    except TimeoutError:
        raise Refused("Nobody approved the order within three days.") from None

    await ctx.call(pay, Payment(key=f"{ctx.origin_id} charge", cents=sum(line.cents for line in order.lines)))
    await ctx.sleep(timedelta(seconds=1), name="cooling off")

    packed = await ctx.map(pack, order.lines, return_exceptions=True)
    missing = [line for line, parcel in zip(order.lines, packed, strict=True) if isinstance(parcel, ChildFailed)]
    if missing:
        await ctx.call(pay, Payment(key=f"{ctx.origin_id} refund", cents=-sum(line.cents for line in missing)))
    return [parcel for parcel in packed if isinstance(parcel, Parcel)]
