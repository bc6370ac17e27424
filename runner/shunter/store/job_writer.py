"""How jobs get into the database. Every answer here comes after the commit."""

import asyncio
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, Protocol
from uuid import UUID

from sqlalchemy import case, select, update

from shunter.core.metrics import Metrics
from shunter.errors import Unavailable
from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.notifier import WORK, Notifier
from shunter.store.pool import PooledConnection
from shunter.store.records import Exchange, NewJob, Stage
from shunter.store.requeues import link_to_predecessors
from shunter.store.tables import jobs, queue

if TYPE_CHECKING:
    from shunter.store.user_rows import NewRows

_INSERT_CHUNK = 2000
_WHOLE_BATCH = 10_000  # in one statement, all but the first job of each subject can be written as parked


class KeyTaken(Exception):
    """Another job has this one's idempotency key, so nothing was written."""

    def __init__(self, job: NewJob) -> None:
        self.job = job


class OrderedWrites:
    """Writes that must commit in the order in which they were added. Once one has failed, the rest are skipped."""

    interrupted = False


class _Bundle(NamedTuple):
    jobs: Sequence[NewJob]
    rows: "NewRows | None"
    order: OrderedWrites | None


class LocalWorker(Protocol):
    def is_waiting_for(self, job: NewJob) -> bool: ...

    async def write_and_claim(self, job: NewJob) -> Exchange: ...


class JobWriter:
    def __init__(self, database: Database, notifier: Notifier, metrics: Metrics) -> None:
        self._database = database
        self._notifier = notifier
        self._metrics = metrics
        self._lone_jobs = Batcher(self._commit_lone_jobs, lambda job: len(job.input), most=_WHOLE_BATCH)
        self._bundles = Batcher(self._commit_bundles, lambda bundle: sum(len(job.input) for job in bundle.jobs))
        self._confirmations = Batcher(self._confirm)
        self.local_worker: LocalWorker | None = None

    def add(self, job: NewJob) -> asyncio.Future[int | None]:
        """Join the group commit. Gives the job's `seq`, or None if its idempotency key is taken."""
        return self._lone_jobs.submit(job)

    async def add_together(self, new: Sequence[NewJob], rows: "NewRows | None" = None) -> None:
        """Commit jobs and the user's new rows, all or none, sharing the transaction with other callers."""
        if len(new) == 1 and not (rows or new[0].requeued_from):
            if await self.add(new[0]) is None:
                raise KeyTaken(new[0])
        elif new or rows:
            await self.add_in_order(new, rows, None)

    def add_in_order(
        self, new: Sequence[NewJob], rows: "NewRows | None", order: OrderedWrites | None
    ) -> asyncio.Future[bool]:
        """Like `add_together`, but never ahead of an earlier call. False if `order` was interrupted first."""
        return self._bundles.submit(_Bundle(new, rows, order))

    def confirm(self, seq: int, job_id: UUID) -> asyncio.Future[bool]:
        """Queue a staged job. False if it is not staged any more."""
        return self._confirmations.submit((seq, job_id))

    async def write(self, link: PooledConnection, new: Sequence[NewJob]) -> None:
        """Add jobs to an open transaction. Whoever commits it then calls `count_and_notify`."""
        for start in range(0, len(new), _INSERT_CHUNK):
            chunk, successors = new[start : start + _INSERT_CHUNK], []
            for job, seq in zip(chunk, await self._database.queue.insert(link, chunk), strict=True):
                if seq is None:
                    raise KeyTaken(job)
                if job.requeued_from:
                    successors.append(seq)
            if successors:
                await link_to_predecessors(link, successors)

    def count_and_notify(self, committed: Sequence[NewJob]) -> None:
        any_ready = False
        for job in committed:
            if job.stage != Stage.STAGED:
                self._metrics.enqueued[job.train,] += 1
                any_ready |= job.stage == Stage.READY
        if any_ready:
            self._notifier.notify(WORK)

    async def _commit_lone_jobs(self, new: list[NewJob]) -> Sequence[int | None]:
        if len(new) == 1 and self.local_worker and self.local_worker.is_waiting_for(job := new[0]):
            result = await self.local_worker.write_and_claim(job)
            if any(claimed.seq in result.arrived for claimed in result.claimed):
                self._metrics.enqueued[job.train,] += 1  # it has been claimed, so no worker needs waking
            elif result.arrived[0] is not None:
                self.count_and_notify(new)
            return result.arrived
        async with self._database.hot.borrow(transaction=self._database.single_writer) as link:
            seqs = await self._database.queue.insert(link, new)
        self.count_and_notify([job for job, seq in zip(new, seqs, strict=True) if seq is not None])
        return seqs

    async def _commit_bundles(self, bundles: list[_Bundle]) -> list[bool]:
        """Gives whether each bundle was written."""
        wanted = [not (bundle.order and bundle.order.interrupted) for bundle in bundles]
        if not (bundles := list(compress(bundles, wanted))):
            return wanted
        new = [job for bundle in bundles for job in bundle.jobs]
        all_rows = [bundle.rows for bundle in bundles if bundle.rows]
        try:
            # Impatient, so that one caller's row that waits for a lock does not hold up the others.
            async with self._database.writes.borrow(transaction=True, short_lock_wait=bool(all_rows)) as link:
                if all_rows:
                    from shunter.store.user_rows import insert_rows

                    await insert_rows(link, all_rows)
                await self.write(link, new)
        except Exception as error:
            for bundle in bundles:
                if bundle.rows:
                    bundle.rows.restore()
                if bundle.order:
                    bundle.order.interrupted = True
            if all(bundle.order for bundle in bundles) and not isinstance(error, Unavailable):
                return [False] * len(wanted)
            raise
        self.count_and_notify(new)
        return wanted

    async def _confirm(self, staged: list[tuple[int, UUID]]) -> list[bool]:
        # After a failover that lost the last commits, another job may have the same `seq`.
        same_job = queue.c.seq.in_(select(jobs.c.seq).where(jobs.c.id.in_([job_id for _, job_id in staged])))
        promotion = (
            update(queue)
            .where(queue.c.seq.in_([seq for seq, _ in staged]), same_job, queue.c.stage + 0 == Stage.STAGED)
            .values(stage=case((queue.c.due_at > NOW, Stage.FUTURE.value), else_=Stage.READY.value))
            .returning(queue.c.seq, queue.c.id, queue.c.train)
        )
        async with self._database.transaction() as link:
            confirmed = {row.seq: row for row in await link.sql.execute(promotion)}
            await link_to_predecessors(link, list(confirmed))
        for row in confirmed.values():
            self._metrics.enqueued[row.train,] += 1
        self._notifier.notify(WORK)
        # A queue row that 0.1.0 wrote has no id.
        return [seq in confirmed and confirmed[seq].id in (None, job_id) for seq, job_id in staged]
