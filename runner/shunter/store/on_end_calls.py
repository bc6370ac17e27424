"""The calls of `on_end` that are still to be made. A row is written with the job's outcome."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import ColumnElement, delete, select, update

from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.queue_rules import NOW
from shunter.store.tables import endings, jobs


class PendingOnEndCalls:
    """As one worker sees them."""

    def __init__(self, database: Database, worker: str) -> None:
        self._database = database
        self._worker = worker
        self._removals = Batcher(self._remove)

    async def claim(self, trains: Collection[str], most: int, in_progress: Collection[int]) -> dict[int, int]:
        """Gives the `seq` of each job whose call is due, with the number of this try."""
        # A row in this worker's name whose call is not in progress was left by a database outage.
        left_over = (endings.c.worker == self._worker) & endings.c.seq.not_in(in_progress)
        free = endings.c.worker.is_(None) | left_over
        due = select(endings.c.seq).where(endings.c.train.in_(trains), endings.c.due_at <= NOW, free)
        due = due.order_by(endings.c.due_at).limit(most).with_for_update(skip_locked=True)
        claim = update(endings).where(endings.c.seq.in_(due)).values(worker=self._worker, tries=endings.c.tries + 1)
        return {row.seq: row.tries for row in await self._database.write(claim.returning(*endings.c["seq", "tries"]))}

    async def remove(self, job_id: UUID) -> None:
        await self._removals.submit(job_id)

    async def postpone(self, job_id: UUID, seconds: float, *, was_tried: bool = True) -> None:
        releasing = update(endings).where(self._claimed_here([job_id])).values(worker=None, due_at=NOW + seconds)
        await self._database.write(releasing if was_tried else releasing.values(tries=endings.c.tries - 1))

    async def _remove(self, job_ids: list[UUID]) -> list[None]:
        await self._database.write(delete(endings).where(self._claimed_here(job_ids)))
        return [None] * len(job_ids)

    def _claimed_here(self, job_ids: list[UUID]) -> ColumnElement[bool]:
        """By id, because after a failover that lost the last commits another job may have the same `seq`."""
        seqs = select(jobs.c.seq).where(jobs.c.id.in_(job_ids))
        return endings.c.seq.in_(seqs) & (endings.c.worker == self._worker)
