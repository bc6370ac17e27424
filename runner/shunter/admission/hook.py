"""Running a hook so that its caller is answered in time, whether or not the hook stops."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Self

from shunter.admission.draft import Draft
from shunter.admission.transaction import HookTransaction
from shunter.errors import EnqueueRefused, HookFailed, QueueHookTimeout, Refused, ShunterError, Unavailable
from shunter.metrics import Metrics
from shunter.store.intake import KeyTaken
from shunter.store.records import NewJob

log = logging.getLogger("shunter.admission")

_abandoned_hooks: set[asyncio.Task[BaseException | None]] = set()  # the event loop keeps only weak references


class Phase(Enum):
    RUNNING = auto()
    RETURNED = auto()
    ABANDONED = auto()


class HookRun:
    """One outermost hook, with the enqueues inside it. A deferring hook has no transaction and no limit."""

    def __init__(
        self, train: str, transaction: HookTransaction | None, limit: float | None, method: str = "on_queue"
    ) -> None:
        self.train = train
        self._culprit = f"{method} of {train}"
        self.transaction = transaction
        self.phase = Phase.RUNNING
        self.succeeded = False
        self.enqueues_under_way = 0
        self.failed_enqueue: BaseException | None = None
        self.jobs_by_key: dict[bytes, NewJob] = {}
        self._drafts: list[Draft] = []
        self._limit = limit
        self._started = time.monotonic()

    def include(self, draft: Draft) -> None:
        """Have a job committed with the hook's writes. Jobs are aged in this order."""
        self._drafts.append(draft)
        if draft.job.idempotency_key:
            self.jobs_by_key[draft.job.idempotency_key] = draft.job

    def check_running(self) -> None:
        if self.phase is not Phase.RUNNING:
            raise EnqueueRefused(f"The enqueue was refused: the hook of {self.train} is over.")

    async def call(self, hook: Callable[[], Awaitable[object]]) -> None:
        """Raises the refusal that the caller should get."""

        async def call_and_check() -> None:
            try:
                await hook()
            finally:
                if self.phase is Phase.RUNNING:
                    self.phase = Phase.RETURNED
            if self.transaction and self.phase is Phase.RETURNED:
                if self.enqueues_under_way:
                    raise RuntimeError("The hook returned without awaiting an enqueue of its own.")
                self.transaction.check_session()

        error = await self._within_limit(call_and_check)
        if (failed := self.failed_enqueue) and not (error and _as_refused(error)):
            if isinstance(failed, Unavailable):
                raise Unavailable(failed.detail) from failed
            self._raise_if_outage(failed)
            log.warning("An enqueue inside %s failed.", self._culprit, exc_info=error or failed)
            raise HookFailed from failed
        if error:
            raise self.refusal(self._culprit, error) from error

    async def commit(self) -> None:
        """Commit the jobs that were included, and the hook's writes."""
        assert self.transaction
        new = [draft.job for draft in self._drafts]
        try:
            if not await self.transaction.try_group_commit(new):
                if error := await self._within_limit(self.transaction.flush):
                    raise self.refusal(self._culprit, error) from error
                await self.transaction.commit(new)
        except (ShunterError, KeyTaken):
            raise
        except Exception as error:
            raise refusal_for(self._culprit, error) from error
        self.succeeded = True

    async def end(self) -> None:
        if self.transaction:
            await self.transaction.end(abandoned=self.phase is Phase.ABANDONED or self.enqueues_under_way > 0)

    def refusal(self, culprit: str, error: BaseException) -> ShunterError:
        """Like `refusal_for`, for code that had the session: a database that has gone away is not its fault."""
        if not isinstance(error, Refused):
            self._raise_if_outage(error)
        return refusal_for(culprit, error)

    def _raise_if_outage(self, error: BaseException) -> None:
        if self.transaction:
            self.transaction.raise_if_outage(error)

    async def _within_limit(self, step: Callable[[], Awaitable[None]]) -> BaseException | None:
        """Gives what the step raised. It has a task of its own, which can be left behind."""
        task = asyncio.create_task(_outcome_of(step))
        try:
            while not task.done() and (left := self._time_left()) != 0:
                await asyncio.wait([task], timeout=left)
        finally:
            if not task.done():
                self.phase = Phase.ABANDONED
                task.cancel()
                _abandoned_hooks.add(task)
                task.add_done_callback(self._log_late_outcome)
        if self._time_left() == 0:  # also a hook that blocked the event loop and then returned
            if task.done():
                self._log_late_outcome(task)
            message = f"{self._culprit} ran past the {self._limit:g} s that max_queue_hook_duration allows."
            log.warning("%s", message)
            raise QueueHookTimeout(f"The enqueue was refused: {message}")
        return asyncio.CancelledError() if task.cancelled() else task.result()

    def _time_left(self) -> float | None:
        if self._limit is None:
            return None
        excused = self.transaction.excused_time if self.transaction else 0
        return max(0, self._started + self._limit + excused - time.monotonic())

    def _log_late_outcome(self, task: asyncio.Task[BaseException | None]) -> None:
        _abandoned_hooks.discard(task)
        if not task.cancelled() and (error := task.result()) and not isinstance(error, asyncio.CancelledError):
            log.warning("%s raised after it was given up.", self._culprit, exc_info=error)


async def _outcome_of(step: Callable[[], Awaitable[None]]) -> BaseException | None:
    try:
        await step()
    except BaseException as error:  # a SystemExit that left the task would stop the event loop
        return error
    return None


def refusal_for(culprit: str, error: BaseException) -> ShunterError:
    """What the caller may know of an exception from a train's hook, key or services."""
    if refused := _as_refused(error):
        worded = isinstance(refused, EnqueueRefused)
        return EnqueueRefused(str(refused) if worded else f"The enqueue was refused: {refused}")
    if isinstance(error, Unavailable):
        return Unavailable(error.detail)
    if not isinstance(error, HookFailed):  # which has been logged, by the enqueue that it came from
        log.warning("%s raised, and none of its work is kept.", culprit, exc_info=error)
    return HookFailed()


def _as_refused(error: BaseException) -> Refused | None:
    """A task group wraps the refusals of its tasks."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [_as_refused(one) for one in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, Refused) else None


class HookTimer:
    """Records how long a hook took and how the block ended. `stop` leaves the rest of the block out of the time."""

    def __init__(self, metrics: Metrics, train: str) -> None:
        self._durations = metrics.hook_duration
        self._train = train
        self._started = time.monotonic()
        self._stopped: float | None = None

    def __enter__(self) -> Self:
        return self

    def stop(self) -> None:
        self._stopped = time.monotonic()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._durations[self._train, _outcome_label(error)].observe((self._stopped or time.monotonic()) - self._started)


def _outcome_label(error: BaseException | None) -> str:
    match error:
        case None | KeyTaken():
            return "ok"
        case Refused():
            return "refused"
        case QueueHookTimeout():
            return "timeout"
        case asyncio.CancelledError():
            return "cancelled"
    return "failed"
