"""Running a hook so that its caller is answered in time, whether or not the hook stops."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto

from shunter.admission.transaction import HookTransaction
from shunter.errors import EnqueueRefused, HookFailed, QueueHookTimeout, Refused, ShunterError, Unavailable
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
        self._limit = limit
        self._started = time.monotonic()

    async def call(self, hook: Callable[[], Awaitable[object]]) -> None:
        """Raises the refusal that the caller should get."""

        async def call_and_check() -> None:
            try:
                await hook()
            finally:
                if self.phase is Phase.RUNNING:
                    self.phase = Phase.RETURNED
            if self.transaction and self.phase is Phase.RETURNED:
                if self.failed_enqueue:
                    raise HookFailed from self.failed_enqueue
                if self.enqueues_under_way:
                    raise RuntimeError("The hook returned while an enqueue of its own was still running.")
                self.transaction.check_session()

        await self._within_limit(call_and_check)

    async def commit(self, new: Sequence[NewJob]) -> None:
        """Commit these jobs, the hook's children and its writes."""
        assert self.transaction
        new = [*new, *self.transaction.children]
        try:
            if not await self.transaction.try_group_commit(new):
                await self._within_limit(self.transaction.flush)
                await self.transaction.commit(new)
        except (ShunterError, KeyTaken):
            raise
        except Exception as error:
            raise refusal_for(self._culprit, error) from error
        self.succeeded = True

    async def end(self) -> None:
        if self.transaction:
            await self.transaction.end(abandoned=self.phase is Phase.ABANDONED or self.enqueues_under_way > 0)

    async def _within_limit(self, step: Callable[[], Awaitable[None]]) -> None:
        task = asyncio.create_task(_outcome_of(step), context=contextvars.copy_context())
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
            if self.phase is not Phase.ABANDONED:
                self._log_late_outcome(task)
            message = f"{self._culprit} ran past the {self._limit:g} s that max_queue_hook_duration allows."
            log.warning("%s", message)
            raise QueueHookTimeout(f"The enqueue was refused: {message}")
        if error := task.result():
            if self.transaction and not isinstance(error, Refused):
                self.transaction.raise_if_outage(error)
            cause = error if isinstance(error, Refused) else self.failed_enqueue or error
            if cause is not error and not isinstance(cause, Unavailable):
                log.warning("An enqueue inside %s failed.", self._culprit, exc_info=cause)
                raise HookFailed from cause
            raise refusal_for(self._culprit, cause) from cause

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
    if isinstance(error, EnqueueRefused | Unavailable):
        return EnqueueRefused(error.detail) if isinstance(error, Refused) else Unavailable(error.detail)
    if isinstance(error, Refused):
        return EnqueueRefused(f"The enqueue was refused: {error}")
    log.warning("%s raised, and none of its work is kept.", culprit, exc_info=error)
    return HookFailed()


def outcome_label(error: BaseException | None) -> str:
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
