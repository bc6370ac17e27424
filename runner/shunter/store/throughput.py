"""How many attempts ended in each minute, for the dashboard's charts."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Integer, delete, func, literal_column, select

from shunter.store.database import Database
from shunter.store.lookup import AnyRow
from shunter.store.queue_rules import NOW
from shunter.store.tables import throughput

_COUNTS = ("succeeded", "failed", "retried")


class ThroughputTable:
    def __init__(self, database: Database) -> None:
        self._database = database
        insert = database.upsert(throughput)
        self._add = insert.on_conflict_do_update(
            index_elements=throughput.primary_key,
            set_={name: throughput.c[name] + insert.excluded[name] for name in _COUNTS},
        )

    async def add(self, counts: Mapping[str, Sequence[int]]) -> int:
        """Add each train's succeeded, failed and retried attempts to this minute, and give the minute."""
        # Every process writes the trains in the same order, so that none deadlock.
        rows = [{"train": train, **dict(zip(_COUNTS, counts[train], strict=True))} for train in sorted(counts)]
        async with self._database.transaction() as link:
            minute = int((await link.sql.execute(select(NOW))).scalar_one() // 60)
            await link.sql.execute(self._add, [row | {"minute": minute} for row in rows])
        return minute

    async def delete_before(self, minute: int) -> None:
        await self._database.write(delete(throughput).where(throughput.c.minute < minute))

    async def since(self, minute: int, width: int) -> Sequence[AnyRow]:
        """Each train's counts in buckets of `width` minutes, numbered from 0 at `minute`."""
        bucket = literal_column(f"(minute - {minute:d}) / {width:d}", Integer).label("bucket")
        sums = (func.sum(throughput.c[name]).label(name) for name in _COUNTS)
        return await self._database.read(
            select(throughput.c.train, bucket, *sums)
            .where(throughput.c.minute >= minute)
            .group_by(throughput.c.train, bucket)
        )
