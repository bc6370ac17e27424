"""The job that every system is given, and what the harness tells a measured process."""

import json
import os
from typing import Any

from pydantic import BaseModel, Field

API_KEY = "benchmark-key-for-loopback-use-only-0123456789"
STEPS = 10  # of a job that keeps each one's result
TENANT_CONCURRENCY = 2

DATABASE_URL = os.environ.get("BENCH_DATABASE_URL", "")
TUNING: dict[str, Any] = json.loads(os.environ.get("BENCH_TUNING", "{}"))
SLOTS: int = TUNING.get("slots", 1000)
CLAIMED_AT_MOST: int = SLOTS + TUNING.get("ahead", 0)


class Order(BaseModel):
    """About 200 bytes as JSON. `number` is unique in a database, and `customer` is a job's subject or tenant."""

    number: int = Field(ge=0)
    customer: str
    email: str
    currency: str = Field(min_length=3, max_length=3)
    cents: int
    skus: list[str]
    note: str


def order(number: int, subjects: int = 1) -> Order:
    return Order(
        number=number,
        customer=f"customer-{number % subjects}",
        email="orders@example.com",
        currency="EUR",
        cents=12950,
        skus=["A-1001", "B-2002", "C-3003"],
        note="Leave it at the side door if nobody answers.",
    )


def json_around_number() -> tuple[str, str]:
    """An order's JSON before and after its number, for Lua and SQL to make orders from."""
    before, _, after = order(0).model_dump_json().partition("0")
    return before, after
