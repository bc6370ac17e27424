"""A few trains to try Shunter with: `shunter serve shunter.demo:app`."""

import asyncio
import hashlib
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import MetaData
from sqlalchemy.orm import registry
from sqlmodel import Field as Column
from sqlmodel import SQLModel, func, select

from shunter import App, Job, QueueContext, Refused, RunContext, Signal, State, Train

app = App()


class Text(BaseModel):
    text: str = Field(examples=["the rain in Spain stays mainly in the plain"])


class WordCount(BaseModel):
    words: int
    most_common: dict[str, int]


@app.train("words.count")
async def count_words(input: Text) -> WordCount:
    """Count the words of a text."""
    words = input.text.lower().split()
    return WordCount(words=len(words), most_common=dict(Counter(words).most_common(3)))


class Password(BaseModel):
    password: SecretStr
    salt: str = Field(min_length=8, examples=["pepper-and-salt"])


@app.train("passwords.hash")
def hash_password(input: Password) -> str:
    """Hash a password on a thread. The password is masked wherever the job is shown."""
    return hashlib.scrypt(input.password.get_secret_value().encode(), salt=input.salt.encode(), n=2**14, r=8, p=1).hex()


class Report(BaseModel):
    pages: int = Field(5, ge=1, le=100)
    jam_on_page: int | None = Field(None, description="The first attempt fails here, to show a retry resuming.")


@app.train("reports.print", retries=2, timeout=300)
async def print_report(input: Report, ctx: RunContext) -> str:
    """Print a report page by page. A retry resumes after the last page that was printed."""

    async def print_page(page: int) -> None:
        await asyncio.sleep(0.5)
        if page == input.jam_on_page and ctx.attempt == 1:
            raise OSError("The paper jammed.")

    for page in range(1, input.pages + 1):
        await ctx.junction("page", print_page, page)
        ctx.progress(page, input.pages)
    return f"Printed {input.pages} pages."


class Parcel(BaseModel):
    shop: Literal["north", "south"] = "north"
    item: str = Field(max_length=100, examples=["teapot"])


@app.train("parcels.pack", tenant=lambda input: input.shop, tenant_concurrency=2)
async def pack_parcel(input: Parcel) -> str:
    """Pack one item. Each shop is a tenant: the two take turns, and each packs at most two at once."""
    await asyncio.sleep(0.2)
    return f"{input.item}, packed in the {input.shop}"


class Order(BaseModel):
    shop: Literal["north", "south"] = "north"
    items: list[Annotated[str, Field(max_length=100)]] = Field(max_length=1000, examples=[["teapot", "kettle"]])


class Decision(BaseModel):
    approved: bool = True


decided = Signal("decided", Decision)


@app.train("orders.fulfil", signals=[decided], tenant=lambda input: input.shop)
async def fulfil_order(input: Order, ctx: RunContext) -> list[str]:
    """Wait up to a day for the signal `decided`, rest for two seconds, then pack each item as a child job."""
    try:
        decision = await ctx.wait_for(decided, timeout=timedelta(days=1))
    except TimeoutError:
        raise Refused("Nobody decided on the order in time.") from None
    if not decision.payload.approved:
        raise Refused("The order was turned down.")
    await ctx.sleep(2)
    return await ctx.map(pack_parcel, [Parcel(shop=input.shop, item=item) for item in input.items])


tables = MetaData()


class DemoTable(SQLModel, registry=registry(metadata=tables)):
    pass


class Entry(DemoTable, table=True):
    __tablename__ = "demo_entries"

    job_id: UUID = Column(primary_key=True)
    account: str = Column(index=True)
    cents: int
    booked: bool = False


@app.on_startup
async def create_tables() -> None:
    await app.create_tables(tables)


class Payment(BaseModel):
    account: str = Field(pattern=r"^[\w-]{1,50}$", examples=["savings"])
    amount: Decimal = Field(max_digits=8, decimal_places=2, examples=["12.50"])


class Balance(BaseModel):
    account: str
    balance: Decimal


@app.train("accounts.book")
class Book(Train[Payment, Balance]):
    """Book a payment, or a withdrawal with a negative amount. One account's bookings run one at a time, in order."""

    def queue_subject_key(self, input: Payment) -> str:
        return f"account-{input.account}"

    async def on_queue(self, input: Payment, ctx: QueueContext) -> None:
        if input.amount == 0:
            raise Refused("There is nothing to book.")
        ctx.session.add(Entry(job_id=ctx.job_id, account=input.account, cents=int(input.amount * 100)))

    async def run(self, input: Payment, ctx: RunContext) -> Balance:
        async with app.session() as session:
            (await session.get_one(Entry, ctx.job_id)).booked = True
            booked = select(func.sum(Entry.cents)).where(Entry.account == input.account, Entry.booked)
            if (cents := (await session.exec(booked)).one()) < 0:
                raise Refused("The account would be overdrawn.")
        return Balance(account=input.account, balance=Decimal(cents).scaleb(-2))

    async def on_end(self, input: Payment | None, job: Job, ctx: QueueContext) -> None:
        if job.state != State.SUCCEEDED and (entry := await ctx.session.get(Entry, job.id)) and not entry.booked:
            await ctx.session.delete(entry)
