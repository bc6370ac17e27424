"""What a hook gets."""

from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Unpack
from uuid import UUID

from sqlmodel.ext.asyncio.session import AsyncSession

from shunter.admission.hook import HookRun, Phase
from shunter.admission.options import EnqueueOptions, read_items, read_options
from shunter.admission.session import SessionMisuse
from shunter.admission.transaction import open_transactions
from shunter.jobs import Accepted
from shunter.logs import current_job
from shunter.principal import Caller, Principal, current_trust
from shunter.train import TrainName

if TYPE_CHECKING:
    from shunter.admission.enqueue import Admission

current_hook: ContextVar["QueueContext | None"] = ContextVar("shunter_hook", default=None)


def enqueue_session() -> AsyncSession | None:
    """The session of the hook that this code was called from, or None."""
    ctx = current_hook.get()
    return ctx.session if ctx and ctx.hook.transaction and ctx.hook.phase is Phase.RUNNING else None


class QueueContext:
    """The `ctx` of `on_queue` and `on_end`."""

    job_id: UUID
    principal: Principal | None
    requeued_from: UUID | None

    def __init__(
        self, admission: "Admission", hook: HookRun, caller: Caller, job_id: UUID, requeued_from: UUID | None
    ) -> None:
        self.job_id = job_id
        self.principal = caller.principal
        self.requeued_from = requeued_from
        self.hook = hook
        self.admission = admission
        self._caller = caller

    @property
    def session(self) -> AsyncSession:
        """A session on Shunter's database. What it writes commits with the job, or not at all."""
        if self.hook.transaction is None:
            raise SessionMisuse("A hook that defers its job's promotion has no session.")
        if self.hook.phase is not Phase.RUNNING:
            raise SessionMisuse("This hook's time is over, and it has lost its session.")
        return self.hook.transaction.session

    def enqueue(
        self, train: TrainName, input: object = None, **options: Unpack[EnqueueOptions]
    ) -> Coroutine[Any, Any, Accepted]:
        """Enqueue a child job, which commits with this one."""
        return self.enqueue_as(None, train, input, options)

    def enqueue_many(
        self, train: TrainName, inputs: Iterable[object], **options: Unpack[EnqueueOptions]
    ) -> Coroutine[Any, Any, list[Accepted]]:
        return self.enqueue_many_as(None, train, inputs, options)

    def enqueue_as(
        self, principal: Principal | None, train: TrainName, input: object, options: EnqueueOptions
    ) -> Coroutine[Any, Any, Accepted]:
        async def enqueue() -> Accepted:
            with self._under_way(train, principal) as caller:
                return await self.admission.enqueue_child(self.hook, train, input, caller, read_options(options))

        self.hook.enqueues_under_way += 1  # from the call on, so that one which nobody awaited is noticed
        return enqueue()

    def enqueue_many_as(
        self, principal: Principal | None, train: TrainName, inputs: Iterable[object], options: EnqueueOptions
    ) -> Coroutine[Any, Any, list[Accepted]]:
        async def enqueue() -> list[Accepted]:
            with self._under_way(train, principal) as caller:
                items = read_items(inputs, options)
                return [await self.admission.enqueue_child(self.hook, train, i, caller, o) for i, o in items]

        self.hook.enqueues_under_way += 1
        return enqueue()

    @contextmanager
    def entered(self, train: str) -> Iterator[None]:
        """Make this the hook of the current async flow, with its caller's trust and no other."""
        hook, trust = current_hook.set(self), current_trust.set(self._caller.trust)
        job, joined = current_job.set((self.job_id, train)), self.hook.transaction
        transactions = open_transactions.set(open_transactions.get() + ((joined,) if joined else ()))
        try:
            yield
        finally:
            open_transactions.reset(transactions)
            current_job.reset(job)
            current_trust.reset(trust)
            current_hook.reset(hook)

    @contextmanager
    def _under_way(self, train: TrainName, principal: Principal | None) -> Iterator[Caller]:
        try:
            with self.admission.counting_refusals(train):
                self.hook.check_running()
                yield Caller(principal or self.principal, current_trust.get(), self.job_id, self._caller.traceparent)
        except BaseException as error:
            if self.hook.transaction:  # one from a deferring hook stands or falls alone
                self.hook.failed_enqueue = self.hook.failed_enqueue or error
            raise
        finally:
            self.hook.enqueues_under_way -= 1
