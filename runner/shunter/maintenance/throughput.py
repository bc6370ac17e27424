"""Adds this process's counters to the stored figures of each minute, so that no job pays for the dashboard's charts."""

import time
from collections.abc import Sequence

from shunter.core.metrics import Metrics
from shunter.store.database import Database
from shunter.store.lookup import AnyRow
from shunter.store.throughput import ThroughputTable

INTERVAL = 5.0
KEPT_MINUTES = 25 * 60
_PRUNE_INTERVAL = 600


class Throughput:
    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._table = ThroughputTable(database)
        self._metrics = metrics
        self._recorded: dict[str, tuple[int, ...]] = {}
        self._prune_at = 0.0

    async def record(self) -> None:
        """Add what has ended here since the last call. An idle process writes nothing."""
        finished, retries = self._metrics.finished, self._metrics.retries
        totals = {
            train: (finished[train, "succeeded"], finished[train, "failed"], retries[train,])
            for train in {labels[0] for labels in (*finished, *retries)}
        }
        added = {
            train: [new - old for new, old in zip(counts, before, strict=True)]
            for train, counts in totals.items()
            if counts != (before := self._recorded.get(train, (0, 0, 0)))
        }
        if not added:
            return
        minute = await self._table.add(added)
        self._recorded = dict(totals)
        if time.monotonic() > self._prune_at:
            self._prune_at = time.monotonic() + _PRUNE_INTERVAL
            await self._table.delete_before(minute - KEPT_MINUTES)

    async def since(self, minute: int, width: int) -> Sequence[AnyRow]:
        return await self._table.since(minute, width)
