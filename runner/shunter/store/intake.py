"""How jobs get into the database. Every answer here comes after the commit."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import bindparam, case, delete, func, select, update
from sqlalchemy.orm import make_transient
from sqlalchemy.util import greenlet_spawn
from sqlmodel import Session

from shunter.metrics import Metrics
from shunter.store.batcher import Batcher
from shunter.store.bell import WORK, Bell
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.pool import Link
from shunter.store.records import Exchange, NewJob, Stage
from shunter.store.tables import jobs, outcomes, queue

_INSERT_CHUNK = 2000
_WHOLE_BATCH = 10_000  # in one statement, all but the first job of each subject can be written as parked


class KeyTaken(Exception):
    """Another job has this one's idempotency key, so nothing was written."""

    def __init__(self, job: NewJob) -> None:
        self.job = job


class _Bundle(NamedTuple):
    jobs: Sequence[NewJob]
    objects: Sequence[object]


class LocalWorker(Protocol):
    def is_waiting_for(self, job: NewJob) -> bool: ...

    async def write_and_claim(self, job: NewJob) -> Exchange: ...


class Intake:
    def __init__(self, database: Database, bell: Bell, metrics: Metrics) -> None:
        self._database = database
        self._bell = bell
        self._metrics = metrics
        self._lone_jobs = Batcher(self._commit_lone_jobs, lambda job: len(job.input), most=_WHOLE_BATCH)
        self._bundles = Batcher(self._commit_bundles, lambda bundle: sum(len(job.input) for job in bundle.jobs))
        self._confirmations = Batcher(self._confirm)
        self.local_worker: LocalWorker | None = None

    def add(self, job: NewJob) -> asyncio.Future[int | None]:
        """Join the group commit. Gives the job's `seq`, or None if its idempotency key is taken."""
        return self._lone_jobs.submit(job)

    def add_together(self, new: Sequence[NewJob], objects: Sequence[object] = ()) -> asyncio.Future[None]:
        """Commit jobs and the user's new ORM objects, all or none, sharing the transaction with other callers."""
        return self._bundles.submit(_Bundle(new, objects))

    def confirm(self, seq: int) -> asyncio.Future[bool]:
        """Queue a staged job. False if it is not staged any more."""
        return self._confirmations.submit(seq)

    async def write(self, link: Link, new: Sequence[NewJob]) -> None:
        """Add jobs to an open transaction. Whoever commits it then calls `announce`."""
        for start in range(0, len(new), _INSERT_CHUNK):
            chunk, successors = new[start : start + _INSERT_CHUNK], []
            for job, seq in zip(chunk, await self._database.queue.insert(link, chunk), strict=True):
                if seq is None:
                    raise KeyTaken(job)
                if job.requeued_from:
                    successors.append(seq)
            if successors:
                await _link_to_predecessors(link, successors)

    def announce(self, committed: Sequence[NewJob]) -> None:
        any_ready = False
        for job in committed:
            if job.stage != Stage.STAGED:
                self._metrics.enqueued[job.train,] += 1
                any_ready |= job.stage == Stage.READY
        if any_ready:
            self._bell.ring(WORK)

    async def _commit_lone_jobs(self, new: list[NewJob]) -> Sequence[int | None]:
        if len(new) == 1 and self.local_worker and self.local_worker.is_waiting_for(job := new[0]):
            result = await self.local_worker.write_and_claim(job)
            if any(claimed.seq in result.arrived for claimed in result.claimed):
                self._metrics.enqueued[job.train,] += 1  # and nobody needs waking
            elif result.arrived[0] is not None:
                self.announce(new)
            return result.arrived
        async with self._database.hot.borrow(transaction=self._database.single_writer) as link:
            seqs = await self._database.queue.insert(link, new)
        self.announce([job for job, seq in zip(new, seqs, strict=True) if seq is not None])
        return seqs

    async def _commit_bundles(self, bundles: list[_Bundle]) -> list[None]:
        new = [job for bundle in bundles for job in bundle.jobs]
        objects = [(one, dict(vars(one))) for bundle in bundles for one in bundle.objects]
        try:
            # Impatient, so that one caller's row that waits for a lock does not hold up the others.
            async with self._database.writes.borrow(transaction=True, impatient=bool(objects)) as link:
                if objects:
                    await greenlet_spawn(_insert_objects, link, [one for one, _ in objects])
                await self.write(link, new)
        except Exception:
            for one, as_added in objects:  # forget the keys that the rolled-back flush generated
                make_transient(one)
                vars(one).clear()
                vars(one).update(as_added)
            raise
        self.announce(new)
        return [None] * len(bundles)

    async def _confirm(self, seqs: list[int]) -> list[bool]:
        promotion = (
            update(queue)
            .where(queue.c.seq.in_(seqs), queue.c.stage + 0 == Stage.STAGED)
            .values(stage=case((queue.c.due_at > NOW, Stage.FUTURE.value), else_=Stage.READY.value))
            .returning(queue.c.seq, queue.c.train)
        )
        async with self._database.transaction() as link:
            confirmed = {row.seq: row.train for row in await link.sql.execute(promotion)}
            await _link_to_predecessors(link, list(confirmed))
        for train in confirmed.values():
            self._metrics.enqueued[train,] += 1
        self._bell.ring(WORK)
        return [seq in confirmed for seq in seqs]


def _insert_objects(link: Link, objects: Sequence[object]) -> None:
    with Session(link.for_session(), expire_on_commit=False) as session:
        session.add_all(objects)
        session.flush()


async def _link_to_predecessors(link: Link, seqs: Sequence[int]) -> None:
    """Close the jobs that these were requeued from, and take over any subject that one of them held."""
    old = jobs.alias("old")
    old_seq = select(old.c.seq).where(old.c.id == jobs.c.requeued_from).correlate(jobs).scalar_subquery()
    held_subject = select(queue.c.subject_key).where(queue.c.seq == old_seq).scalar_subquery()
    columns = (jobs.c.seq, jobs.c.id, old_seq.label("old_seq"), (held_subject == jobs.c.subject_key).label("inherits"))
    pairs = (
        await link.sql.execute(select(*columns).where(jobs.c.seq.in_(seqs), jobs.c.requeued_from.is_not(None)))
    ).all()
    if not pairs:
        return
    await link.sql.execute(
        update(outcomes)
        .where(outcomes.c.seq == bindparam("old_seq"))
        .values(requeued_as=bindparam("successor"), closed_at=func.coalesce(outcomes.c.closed_at, NOW)),
        [{"old_seq": pair.old_seq, "successor": pair.id} for pair in pairs],
    )
    if heirs := {pair.old_seq: pair.seq for pair in pairs if pair.inherits}:
        let_go = await link.sql.scalars(delete(queue).where(queue.c.seq.in_(heirs)).returning(queue.c.seq))
        heir_seqs = [heirs[seq] for seq in let_go]
        await link.sql.execute(update(queue).where(queue.c.seq.in_(heir_seqs)).values(holds=True, stage=Stage.READY))
