import time

from sqlalchemy import delete, exists, select

from shunter.jobs import State
from shunter.settings import Settings
from shunter.store import Store
from shunter.store.fragments import NOW
from shunter.store.tables import attempts, endings, jobs, junctions, outcomes, progress, queue, trains

_BATCH = 1000
_WADING_WORTH_A_TIDY = 2_000_000  # dead index entries that claims have passed, which by then cost as much
_REST_PER_SECOND_OF_TIDYING = 20  # its cost grows with the backlog, not with the dead rows


class Pruner:
    """Removes jobs that are past their retention, a small batch at a time, resting as long as it works."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._database = store.database
        self._batch = _BATCH
        self._periods = {
            State.SUCCEEDED: settings.keep_succeeded,
            State.CANCELLED: settings.keep_cancelled,
            State.FAILED: settings.keep_failed,
        }

    async def step(self) -> float | None:
        started, batch = time.monotonic(), self._batch
        self._batch = max(batch // 4, 1)  # if this fails, it may be that large jobs took too long to delete
        pruned = [await self._prune(state, period, batch) for state, period in self._periods.items()]
        self._batch = min(2 * batch, _BATCH)
        return time.monotonic() - started if batch in pruned else None

    async def _prune(self, state: State, period: float, batch: int) -> int:
        # Not EXISTS, for which Postgres would hash the whole queue.
        held = select(queue.c.seq).where(queue.c.seq == outcomes.c.seq).scalar_subquery().is_not(None)
        owed = exists().where(endings.c.seq == outcomes.c.seq, endings.c.train == trains.c.name, trains.c.has_on_end)
        expired = select(outcomes.c.seq).where(
            outcomes.c.state == state, outcomes.c.closed_at < select(NOW - period).scalar_subquery()
        )
        expired = expired.where(~(held | owed)).order_by(outcomes.c.closed_at).limit(batch)
        if not (seqs := [row.seq for row in await self._database.read_by_index(expired)]):
            return 0
        async with self._database.transaction() as link:
            for table in (outcomes, attempts, junctions, progress, endings, jobs):
                await link.sql.execute(delete(table).where(self._database.among(table.c.seq, seqs)))
        return len(seqs)


class QueueTidier:
    """Autovacuum comes by once a minute at best. Till then, every claim would wade through dead rows."""

    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._lifecycle = store.lifecycle
        self._rest_until = 0.0

    async def step(self) -> None:
        started = time.monotonic()
        if self._lifecycle.dead_rows_passed >= _WADING_WORTH_A_TIDY and started >= self._rest_until:
            self._lifecycle.dead_rows = self._lifecycle.dead_rows_passed = 0
            await self._database.queue.vacuum()
            self._rest_until = started + _REST_PER_SECOND_OF_TIDYING * (time.monotonic() - started)
