"""The codec's rules from the enqueue to the stored output, on both stores."""

from typing import Any
from uuid import UUID

import numpy as np
import pytest
from asyncpg.pgproto import pgproto
from pydantic import BaseModel

from shunter import RunContext
from shunter.errors import IdempotencyConflict
from tests.codec.test_library_values import from_sqlalchemy
from tests.codec.test_union_members import Card, Event, Gift, Loan, Refund, Trace


class Payment(BaseModel):
    how: Card | Refund | Gift | Loan


@pytest.mark.parametrize("holder", [Payment, dict])
async def test_a_member_of_a_union_runs_as_itself(app, holder):
    @app.train("pay")
    async def pay(input: Payment) -> str:
        return type(input.how).__name__

    async with app.running():
        for member in (Refund, Loan):
            job = await app.enqueue("pay", holder(how=member(cents=5)))
            assert (await app.job(job.id, wait=30)).output == member.__name__


@pytest.mark.parametrize("holder", [Event, dict])
async def test_a_repeat_that_is_built_anew_finds_the_first_job(app, holder):
    @app.train("log")
    async def log(input: Event) -> None:
        pass

    async def enqueue(*tags):
        return (await app.enqueue("log", holder(trace=Trace(), tags=set(tags)), idempotency_key="once")).id

    async with app.running():
        assert await enqueue("a", "b") == await enqueue("b", "a")
        with pytest.raises(IdempotencyConflict):
            await enqueue("a")


async def test_other_libraries_values_are_kept_as_junction_results_and_outputs(app):
    calls = []

    async def fetch():
        calls.append("fetch")
        return [pgproto.UUID(str(UUID(int=1))), b"\xff", np.arange(2), from_sqlalchemy("select 7 as size")]

    @app.train("report", retries=1, backoff=0.01)
    async def report(ctx: RunContext) -> Any:
        *values, row = await ctx.junction("fetch", fetch)
        if ctx.attempt == 1:
            raise RuntimeError("Try again.")
        return [*values, np.int64(row.size)]

    async with app.running():
        job = await app.job((await app.enqueue("report")).id, wait=30)
    assert (job.output, calls) == ([UUID(int=1), b"\xff", [0, 1], 7], ["fetch"])
