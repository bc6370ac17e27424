"""For operators: which tenants have work, and the weight and pause of each."""

import asyncio
import base64
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from sqlalchemy import delete, func, select

from shunter.core.key_text import problem_with
from shunter.errors import InvalidRequest
from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.notifier import WORK, Notifier
from shunter.store.queue_rules import NOW
from shunter.store.records import NO_TENANT, TENANT_NOT_COPIED, Stage
from shunter.store.tables import queue, tenants

MAX_WEIGHT = 1000
_KEEP_COUNT_FOR = 60.0

_now = select(NOW).scalar_subquery()  # read once, not for each row
_is_running = queue.c.stage == Stage.RUNNING
_is_due = (queue.c.stage != Stage.STAGED) & ~_is_running & (queue.c.due_at <= _now)
_COUNTS = (
    select(
        -func.count().filter(~_is_running),
        queue.c.tenant,
        func.count().filter(_is_running),
        func.coalesce(_now - func.min(queue.c.due_at).filter(_is_due), 0.0),
    )
    .where(queue.c.stage != Stage.HELD, queue.c.tenant.not_in([NO_TENANT, TENANT_NOT_COPIED]))
    .group_by(queue.c.tenant)
)

# Minus the depth, the name, the running jobs and the oldest wait. Sorted, these are in the order of the pages.
_Count = tuple[int, str, int, float]


@dataclass
class TenantSettings:
    name: str
    weight: int
    paused: bool


@dataclass
class Tenant(TenantSettings):
    depth: int  # jobs that have not ended and are not running
    running: int
    oldest_wait: float  # seconds since the first of those fell due


@dataclass
class TenantPage:
    items: list[Tenant]
    next_cursor: str | None


class Tenants:
    def __init__(self, database: Database, notifier: Notifier) -> None:
        self._database = database
        self._notifier = notifier
        self._counting = Batcher(self._count)
        self._kept: list[_Count] | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    async def page(self, limit: int, cursor: str | None = None) -> TenantPage:
        """The tenants that have work or settings, deepest first.

        A count reads the whole queue, so the first page makes one and the pages that follow it reuse that.
        """
        after = None if cursor is None else _read_cursor(cursor)
        counts = self._kept if after and self._kept else await self._counting.submit(None)
        start = bisect_right(counts, after, key=lambda count: count[:2]) if after else 0
        shown, more = counts[start : start + limit], start + limit < len(counts)
        if more and not after:
            self._keep(counts)
        named = select(tenants).where(self._database.among(tenants.c.name, [count[1] for count in shown]))
        settings = {row.name: (row.weight, row.paused) for row in await self._database.read(named)}
        items = [
            Tenant(name, *settings.get(name, (1, False)), -minus_depth, running, oldest_wait)
            for minus_depth, name, running, oldest_wait in shown
        ]
        return TenantPage(items, _cursor_after(shown[-1]) if more else None)

    async def put(self, name: str, weight: int | None = None, paused: bool | None = None) -> TenantSettings:
        """A setting that is None stays as it is."""
        if problem := problem_with(name):
            raise InvalidRequest(f"The tenant's name {problem}.")
        if weight is not None and (type(weight) is not int or not 1 <= weight <= MAX_WEIGHT):
            raise InvalidRequest(f"weight must be a whole number from 1 to {MAX_WEIGHT}.")
        given = {key: value for key, value in (("weight", weight), ("paused", paused)) if value is not None}
        insert = self._database.upsert(tenants).values({"name": name, "weight": 1, "paused": False} | given)
        upsert = insert.on_conflict_do_update(index_elements=["name"], set_=given or {"name": name})
        async with self._database.transaction() as link:
            settings = TenantSettings(*(await link.sql.execute(upsert.returning(*tenants.c))).one())
            if settings.weight == 1 and not settings.paused:
                await link.sql.execute(delete(tenants).where(tenants.c.name == name))
        self._notifier.notify(WORK)
        return settings

    async def _count(self, askers: list[None]) -> list[list[_Count]]:
        database = self._database
        async with database.reads.borrow(transaction=database.limits_only_transactions, long_running=True) as link:
            counts: list[_Count] = [(row[0], row[1], row[2], row[3]) for row in await link.sql.execute(_COUNTS)]
            idle = set(await link.sql.scalars(select(tenants.c.name))).difference(count[1] for count in counts)
        return [sorted([*counts, *((0, name, 0, 0.0) for name in idle)])] * len(askers)

    def _keep(self, counts: list[_Count]) -> None:
        if self._forgetting:
            self._forgetting.cancel()
        self._kept = counts
        self._forgetting = asyncio.get_running_loop().call_later(_KEEP_COUNT_FOR, setattr, self, "_kept", None)


def _cursor_after(count: _Count) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(count[:2])).decode().rstrip("=")


def _read_cursor(cursor: str) -> tuple[int, str]:
    with suppress(ValueError, msgspec.DecodeError):
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[int, str])
    raise InvalidRequest("cursor must be the next_cursor of an earlier page.")
