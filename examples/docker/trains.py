"""The trains of the example image."""

from decimal import Decimal

from pydantic import BaseModel

from shunter import App

app = App()


class Order(BaseModel):
    prices: list[Decimal]


class Total(BaseModel):
    amount: Decimal


@app.train("orders.total")
async def total(input: Order) -> Total:
    return Total(amount=sum(input.prices, Decimal(0)))
