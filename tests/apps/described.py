"""Trains whose types are awkward to describe, and between them give every kind of answer."""

import asyncio
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID, uuid4

from pydantic import BaseModel, ConfigDict, Field, Secret, SecretStr, create_model

from shunter import App, Refused, RunContext, Signal, Train


class Card(BaseModel):
    kind: Literal["card"]
    number: SecretStr = Field(min_length=12)
    pin: Secret[int]


class Cash(BaseModel):
    kind: Literal["cash"]


class Payment(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    amount: Decimal
    paid_at: datetime | None = Field(None, alias="paidAt")
    method: Annotated[Card | Cash, Field(discriminator="kind")]


class Receipt(BaseModel):
    total: Decimal
    token: SecretStr = Field(min_length=12)
    pin: Secret[int]


class Job(BaseModel):
    """Named like one of Shunter's own, and recursive."""

    model_config = ConfigDict(extra="allow")

    title: str
    parts: list["Job"] = []


class Plan(BaseModel):
    customer: str = "one"
    at: Literal["hook", "run", "nowhere"] = "nowhere"
    does: Literal["refuse", "raise", "hang"] = "refuse"


async def follow(plan, place):
    if plan.at == place and plan.does == "hang":
        await asyncio.Event().wait()
    if plan.at == place:
        raise Refused("No.") if plan.does == "refuse" else ValueError("Broken.")


def add_trains(app):
    @app.train("payments.take")
    async def take(input: Payment) -> Receipt:
        """Takes a payment."""
        return Receipt(total=input.amount, token="visible to the owner", pin=1234)

    @app.train("jobs:nest")
    async def nest(input: Job) -> list[Job]:
        return input.parts

    for name, kind in (("same.name", int), ("same-name", str)):
        order = create_model("Order", line=(create_model("Line", value=(kind, ...)), ...))

        async def echo(input: order) -> order:
            return input

        app.train(name)(echo)

    @app.train("plans.follow", timeout=0.05, direct_run=True)
    class Follow(Train[Plan, None]):
        def queue_subject_key(self, input):
            return input.customer

        async def on_queue(self, input, ctx):
            await follow(input, "hook")

        async def run(self, input, ctx):
            ctx.progress(1, 2)
            await ctx.junction("follow", follow, input, "run")

    @app.train("crm.only", roles={"crm"})
    class Guarded(Train[Cash, None]):
        def queue_subject_key(self, input):
            return "crm"

        async def run(self, input):
            pass

    paid = Signal("paid", Payment)

    @app.train("orders.wait", signals=[paid, Signal("approved", Job, roles={"crm"})], tenant_max_queued=20)
    async def wait(input: Cash, ctx: RunContext) -> None:
        await ctx.call("jobs:nest", Job(title="child"))
        while True:
            await ctx.wait_for(paid)

    @app.train("refunds.wait", signals=[Signal("paid", Cash)], tenant=lambda input: input.kind, expires_in=60)
    async def refund(input: Cash) -> None:
        pass

    app.schedule("yearly", "plans.follow", cron="0 0 1 1 *")
    app.schedule("dormant", "plans.follow", after="yearly", dormant=True)
    return app


app = add_trains(App())
