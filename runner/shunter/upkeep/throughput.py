"""How many jobs ended in each minute. Processes add their counters to it, so no job pays for the charts."""

import time
from collections.abc import Sequence

from sqlalchemy import Integer, delete, func, literal_column, select

from shunter.metrics import Metrics
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.lookup import AnyRow
from shunter.store.tables import throughput

INTERVAL = 5.0
KEPT_MINUTES = 25 * 60
_COUNTS = ("succeeded", "failed", "retried")
_PRUNE_INTERVAL = 600


class Throughput:
    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database = database
        self._metrics = metrics
        self._recorded: dict[str, tuple[int, ...]] = {}
        self._prune_at = 0.0
        insert = database.upsert(throughput)
        self._add = insert.on_conflict_do_update(
            index_elements=throughput.primary_key,
            set_={name: throughput.c[name] + insert.excluded[name] for name in _COUNTS},
        )

    async def record(self) -> None:
        """Add what has ended here since the last call. An idle process writes nothing."""
        finished, retries = self._metrics.finished, self._metrics.retries
        totals = {
            train: (finished[train, "succeeded"], finished[train, "failed"], retries[train,])
            for train in sorted({labels[0] for labels in (*finished, *retries)})  # one order, so no deadlock
        }
        rows = [
            {"train": train} | {name: new - old for name, new, old in zip(_COUNTS, counts, before, strict=True)}
            for train, counts in totals.items()
            if counts != (before := self._recorded.get(train, (0, 0, 0)))
        ]
        if not rows:
            return
        async with self._database.transaction() as link:
            minute = int((await link.sql.execute(select(NOW))).scalar_one() // 60)
            await link.sql.execute(self._add, [row | {"minute": minute} for row in rows])
        self._recorded = dict(totals)
        if time.monotonic() > self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_INTERVAL
            await self._database.write(delete(throughput).where(throughput.c.minute < minute - KEPT_MINUTES))

    async def since(self, minute: int, width: int) -> Sequence[AnyRow]:
        """Each train's counts in buckets of `width` minutes, numbered from 0 at `minute`."""
        bucket = literal_column(f"(minute - {minute:d}) / {width:d}", Integer).label("bucket")
        sums = (func.sum(throughput.c[name]).label(name) for name in _COUNTS)
        return await self._database.read(
            select(throughput.c.train, bucket, *sums)
            .where(throughput.c.minute >= minute)
            .group_by(throughput.c.train, bucket)
        )
