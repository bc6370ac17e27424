"""The one way in. HTTP, batches, requeues, the dashboard and in-process callers all pass through here.

The order is: find the train, authorize (`find`); size, parse, stored size (`read`); subject key, hook, commit
(`admit`).
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any
from uuid import UUID

from shunter.admission.context import QueueContext
from shunter.admission.draft import Draft, authorize, read
from shunter.admission.hook import HookRun, outcome_label, refusal_for
from shunter.admission.idempotency import Repeats, check_repeat
from shunter.admission.options import Options
from shunter.admission.subjects import Turn, checked_subject_key
from shunter.admission.transaction import HookTransaction, commit_jobs
from shunter.background import Errands, Shutdown, despite_outages
from shunter.catalog import Catalog, TrainSpec
from shunter.errors import MustBeQueued, QueuedWorkCancelled, ShunterError, TrainPaused, Unavailable
from shunter.jobs import Accepted, State
from shunter.metrics import Metrics
from shunter.principal import Caller
from shunter.settings import Settings
from shunter.store import Store
from shunter.store.intake import KeyTaken
from shunter.store.lookup import state_of
from shunter.store.records import RUN_NOW_PRIORITY, Origin, Stage
from shunter.train import Train, TrainName


class Admission:
    def __init__(
        self, catalog: Catalog, settings: Settings, store: Store, metrics: Metrics, errands: Errands, shutdown: Shutdown
    ) -> None:
        self.catalog = catalog
        self.settings = settings
        self.store = store
        self.metrics = metrics
        self.repeats = Repeats(store, errands, shutdown)
        self._errands = errands

    async def find(self, name: TrainName, caller: Caller) -> TrainSpec:
        """Comes before any of the input is read. Everything below takes a train that came from here."""
        train = self.catalog.find(name)
        await authorize(train, caller)
        return train

    async def enqueue(self, train: TrainSpec, given: object, caller: Caller, options: Options) -> Accepted:
        return await self.admit(await read(train, given, caller, options, Origin.ENQUEUE, self.settings))

    async def run_now(
        self, train: TrainSpec, given: object, caller: Caller, key: str | None, *, keyed_too: bool = False
    ) -> Accepted:
        """Run the hook, and put the job ahead of the queue with no subject."""
        if train.has_subject and not (keyed_too or caller.is_trusted):
            raise MustBeQueued(f"{train.name} keeps its jobs in order by subject. Enqueue it instead.")
        options = Options(RUN_NOW_PRIORITY, idempotency_key=key)
        draft = await read(train, given, caller, options, Origin.RUN_NOW, self.settings)
        return await self.unless_paused(draft) or await self.admit(draft)

    async def unless_paused(self, draft: Draft) -> Accepted | None:
        """Refuses a paused train, except to a repeat, for which it gives the earlier job."""
        if not await self.store.lookup.is_paused(draft.train.name):
            return None
        if earlier := await self.repeats.earlier(draft.job):
            return earlier
        raise TrainPaused(f"{draft.train.name} is paused.")

    async def admit(self, draft: Draft, turn: Turn | None = None) -> Accepted:
        train, job = draft.train, draft.job
        if not (train.has_hook or train.has_subject) or job.origin == Origin.SCHEDULE:
            return await self.commit(draft)
        async with self.built(draft) as (instance, defers):
            if turn:
                await turn.wait(draft.job.subject_key)
            if not train.has_hook:
                return await self.commit(draft)
            if defers and job.origin != Origin.RUN_NOW:
                return await self._stage_hook_and_confirm(draft, instance)
            if job.idempotency_key is None:
                return await self._hook_and_commit(draft, instance)
            async with self.repeats.reserved(job.idempotency_key):
                return await self.repeats.earlier(job) or await self._hook_and_commit(draft, instance)

    @asynccontextmanager
    async def built(self, draft: Draft) -> AsyncIterator[tuple[Train[Any, Any], bool]]:
        """Build the train once, give the job its subject key, and read whether the hook defers."""
        train = draft.train
        async with AsyncExitStack() as scope:
            try:
                instance = await scope.enter_async_context(train.built()) if train.injected_attributes else train.cls()
                key = instance.queue_subject_key(draft.input) if draft.job.origin != Origin.RUN_NOW else None
                defers = train.has_hook and bool(instance.defer_queue_promotion)
            except Exception as error:
                raise refusal_for(f"The subject key or a service of {train.name}", error) from error
            if key is not None:
                draft.job = draft.job._replace(subject_key=checked_subject_key(train.name, key))
            yield instance, defers

    async def commit(self, draft: Draft) -> Accepted:
        """Write a job that has no hook to run, or give the one that has its idempotency key."""
        while True:
            try:
                await commit_jobs(self.store, (draft.job,))
            except KeyTaken:
                if earlier := await self.repeats.earlier(draft.job):
                    return earlier
            else:
                return Accepted(draft.job.id, State.QUEUED)

    async def enqueue_child(
        self, hook: HookRun, name: TrainName, given: object, caller: Caller, options: Options
    ) -> Accepted:
        """An enqueue from inside a hook. It joins the hook's transaction, if there is one."""
        train = await self.find(name, caller)
        if (transaction := hook.transaction) is None:
            return await self.enqueue(train, given, caller, options)
        draft = await read(train, given, caller, options, Origin.ENQUEUE, self.settings)
        if earlier := await self._earlier_child(transaction, draft):
            return earlier
        if train.has_hook or train.has_subject:
            async with self.built(draft) as (instance, _):
                if train.has_hook:
                    await self._call_nested_hook(hook, draft, instance)
        transaction.children.append(draft.job)
        return Accepted(draft.job.id, State.QUEUED)

    @contextmanager
    def counting_refusals(self, train: TrainName) -> Iterator[None]:
        try:
            yield
        except ShunterError as refusal:
            self.metrics.count_refusal(self.catalog.name_of(train), refusal)
            raise

    async def _hook_and_commit(self, draft: Draft, instance: Train[Any, Any]) -> Accepted:
        hook = HookRun(draft.train.name, HookTransaction(self.store), self.settings.max_queue_hook_duration)
        try:
            with self._timed(draft.train) as timer:
                await hook.call(lambda: self._on_queue(hook, draft, instance))
                timer.stop()
                await hook.commit((draft.job,))
            return Accepted(draft.job.id, State.QUEUED)
        except KeyTaken as race:
            lost_own_key = race.job is draft.job
        finally:
            await hook.end()
        if lost_own_key and (earlier := await self.repeats.earlier(draft.job)):
            return earlier
        raise Unavailable("Another request took an idempotency key that this one needs. Try again.")

    async def _stage_hook_and_confirm(self, draft: Draft, instance: Train[Any, Any]) -> Accepted:
        job = draft.job._replace(stage=Stage.STAGED)
        hook = HookRun(draft.train.name, None, None)
        staging = None
        try:
            while (seq := await asyncio.shield(staging := self.store.intake.add(job))) is None:
                if earlier := await self.repeats.earlier(job):
                    return earlier
            with self._timed(draft.train):
                await hook.call(lambda: self._on_queue(hook, draft, instance))
        except BaseException as error:
            removal = self._errands.start(self._unstage(job.id, staging))
            if isinstance(error, Exception) and not isinstance(error, Unavailable):
                await asyncio.wait([removal], timeout=self.settings.database_timeout)
            raise
        hook.succeeded = True

        confirming = self.store.intake.confirm(seq)
        self._errands.start(self._confirm_in_the_end(seq, confirming))
        if await asyncio.shield(confirming):
            return Accepted(job.id, State.QUEUED)
        found = await self.store.lookup.by_id(job.id)
        if found is None or found.state == State.CANCELLED:
            detail = f"The enqueue was refused: job {job.id} was cancelled while it was staged."
            raise QueuedWorkCancelled(detail, job_id=job.id)
        return Accepted(job.id, found.state)  # the sweep promoted it

    async def _unstage(self, job_id: UUID, staging: asyncio.Future[int | None] | None) -> None:
        if staging:
            await asyncio.gather(staging, return_exceptions=True)
        await despite_outages(lambda: self.store.lifecycle.discard_staged(job_id))

    async def _confirm_in_the_end(self, seq: int, first_try: asyncio.Future[bool]) -> None:
        try:
            await first_try
        except Unavailable:
            await despite_outages(lambda: self.store.intake.confirm(seq))

    async def _on_queue(self, hook: HookRun, draft: Draft, instance: Train[Any, Any]) -> None:
        ctx = QueueContext(self, hook, draft.caller, draft.job.id, draft.job.requeued_from)
        with ctx.entered(draft.train.name):
            await instance.on_queue(draft.input, ctx)

    async def _call_nested_hook(self, hook: HookRun, draft: Draft, instance: Train[Any, Any]) -> None:
        with self._timed(draft.train):
            try:
                await self._on_queue(hook, draft, instance)
            except Exception as error:
                raise refusal_for(f"on_queue of {draft.train.name}", error) from error

    async def _earlier_child(self, transaction: HookTransaction, draft: Draft) -> Accepted | None:
        if (key := draft.job.idempotency_key) is None:
            return None
        async with transaction.session.turn():
            stored = await self.store.lookup.by_key_through(await transaction.connect(), key)
        if stored and state_of(stored) == State.STAGED:
            raise Unavailable("Another request with the same idempotency key is undecided. Try again.")
        if earlier := stored or next((child for child in transaction.children if child.idempotency_key == key), None):
            check_repeat(draft.job, earlier)
            return Accepted(earlier.id, state_of(stored) if stored else State.QUEUED)
        return None

    @contextmanager
    def _timed(self, train: TrainSpec) -> Iterator["_Timer"]:
        timer, failure = _Timer(), None
        try:
            yield timer
        except BaseException as error:
            failure = error
            raise
        finally:
            self.metrics.hook_duration[train.name, outcome_label(failure)].observe(timer.stop())


class _Timer:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._elapsed: float | None = None

    def stop(self) -> float:
        if self._elapsed is None:
            self._elapsed = time.monotonic() - self._started
        return self._elapsed
