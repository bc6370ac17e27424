"""Calls `on_end`, at least once for every job of a train that has one. The debt is written with the job's outcome."""

import asyncio
import logging

from sqlalchemy import delete, select, update

from shunter.admission.context import QueueContext
from shunter.admission.hook import HookRun
from shunter.admission.transaction import HookTransaction
from shunter.background import Errands
from shunter.errors import InvalidInput, ShunterError, Unavailable
from shunter.presenting import present_in_process
from shunter.principal import stored_principal
from shunter.store.batcher import Batcher
from shunter.store.bell import ENDED
from shunter.store.fragments import NOW
from shunter.store.intake import KeyTaken
from shunter.store.lookup import StoredJob
from shunter.store.tables import endings
from shunter.train import Backoff
from shunter.worker.children import as_parent
from shunter.worker.loop import Worker

log = logging.getLogger("shunter.worker")

_AT_ONCE = 32
_MOST_TRIES = 20
_BACKOFF = Backoff()
_REST = 0.02


class Endings:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._admission = worker.admission
        self._store = worker.store
        self.wakeup = worker.store.bell.subscribe(ENDED)
        self.calls = Errands()
        self._under_way: set[int] = set()
        self._paid = Batcher(self._strike_off)
        self._stepping = asyncio.Lock()

    async def step(self) -> float | None:
        async with self._stepping:
            return await self._step()

    async def _step(self) -> float | None:
        trains = [name for name in self._worker.trains if self._admission.catalog[name].has_on_end]
        if not trains or self._worker.draining or len(self._under_way) >= _AT_ONCE:
            return None
        cut_short_by_an_outage = (endings.c.worker == self._worker.id) & endings.c.seq.not_in(list(self._under_way))
        free = endings.c.worker.is_(None) | cut_short_by_an_outage
        due = select(endings.c.seq).where(endings.c.train.in_(trains), endings.c.due_at <= NOW, free)
        due = due.order_by(endings.c.due_at).limit(_AT_ONCE - len(self._under_way)).with_for_update(skip_locked=True)
        claim = update(endings).where(endings.c.seq.in_(due)).values(worker=self._worker.id, tries=endings.c.tries + 1)
        tries = {row.seq: row.tries for row in await self._store.database.write(claim.returning(*endings.c))}
        if not tries:
            await asyncio.sleep(_REST)  # every end of any job wakes this
            return None

        for job in await self._store.lookup.by_seqs(list(tries)):
            self._under_way.add(job.row.seq)
            self.calls.start(self._pay_or_put_off(job, tries[job.row.seq]))
        return 0

    async def _pay_or_put_off(self, job: StoredJob, tries: int) -> None:
        try:
            if await self._pay(job, tries):
                await self._paid.submit(job.row.seq)
            else:
                later = {"worker": None, "due_at": NOW + _BACKOFF.delay(tries - 1)}
                await self._store.database.write(update(endings).where(endings.c.seq == job.row.seq).values(later))
        finally:
            self._under_way.remove(job.row.seq)
            self.wakeup.set()

    async def _strike_off(self, seqs: list[int]) -> list[None]:
        await self._store.database.write(delete(endings).where(endings.c.seq.in_(seqs)))
        return [None] * len(seqs)

    async def _pay(self, job: StoredJob, tries: int) -> bool:
        if tries > _MOST_TRIES:
            log.error(
                "on_end of %s failed %d times for job %s, and is given up.", job.row.train, _MOST_TRIES, job.row.id
            )
            return True
        limit = self._admission.settings.max_queue_hook_duration
        hook = HookRun(job.row.train, HookTransaction(self._store, limit), limit, "on_end")
        try:
            await hook.call(lambda: self._on_end(hook, job))
            await hook.commit()
        except (ShunterError, KeyTaken) as error:
            if not isinstance(error, Unavailable):
                log.warning("on_end of %s will be called again for job %s.", job.row.train, job.row.id)
            return False
        finally:
            await hook.end()
        return True

    async def _on_end(self, hook: HookRun, stored: StoredJob) -> None:
        row, train = stored.row, self._admission.catalog[stored.row.train]
        job = present_in_process(stored, train)
        try:
            input = train.input.load(row.input)
        except InvalidInput:
            input = None
        caller = as_parent(stored_principal(row.principal, row.roles), job.id, row.traceparent)
        ctx = QueueContext(self._admission, hook, caller, job.id, job.requeued_from)
        with ctx.entered(train.name):
            async with train.built() as instance:
                await instance.on_end(input, job, ctx)  # type: ignore[attr-defined]
