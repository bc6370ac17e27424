"""The one way in. HTTP, batches, requeues, the dashboard and in-process callers all pass through here.

The order is: find the train, authorize (`find`); size, parse, stored size (`read`); subject key (`built`); hook,
commit (`admit`). `deferred` and `nested` hold the two other ways for a hook to run.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from shunter.admission.building import built
from shunter.admission.context import QueueContext
from shunter.admission.deferred import stage_hook_and_confirm
from shunter.admission.draft import Draft, authorize, read
from shunter.admission.hook import HookRun, HookTimer
from shunter.admission.idempotency import Repeats
from shunter.admission.nested import join_hook
from shunter.admission.options import Options
from shunter.admission.subjects import Turn
from shunter.admission.transaction import HookTransaction, commit_jobs, refuse_second_writer
from shunter.background import Errands, Shutdown
from shunter.catalog import Catalog, TrainSpec
from shunter.errors import MustBeQueued, ShunterError, TrainPaused, Unavailable
from shunter.jobs import Accepted, State
from shunter.metrics import Metrics
from shunter.principal import Caller
from shunter.settings import Settings
from shunter.store import Store
from shunter.store.intake import KeyTaken
from shunter.store.records import RUN_NOW_PRIORITY, Origin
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
        self.errands = errands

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
        async with built(draft) as (instance, defers):
            refuse_second_writer()  # a service may have a session open
            if turn:
                await turn.wait(draft.job.subject_key)
            if not train.has_hook:
                return await self.commit(draft)
            if defers:
                return await stage_hook_and_confirm(self, draft, instance)
            if job.idempotency_key is None:
                return await self._hook_and_commit(draft, instance)
            async with self.repeats.reserved(job.idempotency_key):
                return await self.repeats.earlier(job) or await self._hook_and_commit(draft, instance)

    async def commit(self, draft: Draft) -> Accepted:
        """Write a job that has no hook to run, or give the one that has its idempotency key."""
        draft.input = None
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
        if hook.transaction is None:
            return await self.enqueue(train, given, caller, options)
        return await join_hook(self, hook, await read(train, given, caller, options, Origin.ENQUEUE, self.settings))

    async def on_queue(self, hook: HookRun, draft: Draft, instance: Train[Any, Any]) -> None:
        ctx = QueueContext(self, hook, draft.caller, draft.job.id, draft.job.requeued_from)
        with ctx.entered(draft.train.name):
            await instance.on_queue(draft.input, ctx)

    def around_batch(self, drafts: Sequence[Draft]) -> AbstractContextManager[None]:
        """Where tracing comes in, since the jobs of a batch need not pass through `admit`."""
        return nullcontext()

    @contextmanager
    def counting_refusals(self, train: TrainName) -> Iterator[None]:
        try:
            yield
        except ShunterError as refusal:
            self.metrics.count_refusal(self.catalog.name_of(train), refusal)
            raise

    async def _hook_and_commit(self, draft: Draft, instance: Train[Any, Any]) -> Accepted:
        limit = self.settings.max_queue_hook_duration
        hook = HookRun(draft.train.name, HookTransaction(self.store, limit), limit)
        hook.include(draft)
        try:
            with HookTimer(self.metrics, draft.train.name) as timer:
                await hook.call(lambda: self.on_queue(hook, draft, instance))
                timer.stop()
                await hook.commit()
            return Accepted(draft.job.id, State.QUEUED)
        except KeyTaken as race:
            lost_own_key = race.job is draft.job
        finally:
            await hook.end()
        if lost_own_key and (earlier := await self.repeats.earlier(draft.job)):
            return earlier
        raise Unavailable("Another request took an idempotency key that this one needs. Try again.")
