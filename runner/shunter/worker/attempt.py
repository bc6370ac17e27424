"""One attempt at a job, from its claim until its verdict is stored."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeVar
from uuid import UUID

from shunter.admission.batch import Result
from shunter.admission.options import Options
from shunter.background import OUTAGE_RETRY
from shunter.catalog import TrainSpec
from shunter.errors import Unavailable
from shunter.execution.failure import Failure, failure_of
from shunter.execution.run import Run
from shunter.jobs import Accepted, to_datetime
from shunter.principal import Principal, stored_principal
from shunter.store.journal import Entry, JunctionEntry, ProgressEntry
from shunter.store.records import Claimed, Verdict
from shunter.train import TrainName
from shunter.worker.children import as_parent, enqueue_children

if TYPE_CHECKING:
    from shunter.worker.loop import Worker

T = TypeVar("T")

_PROGRESS_INTERVAL = 0.2
_CANCEL_AGAIN_AFTER = 10.0  # time to clean up; libraries do swallow a cancellation now and then


class Stop(Enum):
    CANCEL = auto()
    TIMEOUT = auto()
    SHUTDOWN = auto()
    LEASE = auto()


class Attempt(Run):
    # Defaults live on the class, so that a short job pays for none of them.
    task: asyncio.Task[None] | None = None  # until the train has stopped
    started_at: float | None = None  # by the monotonic clock
    stop_reason: Stop | None = None
    told_to_stop = False
    waiting = False  # for a process or a runner
    verdict: Verdict
    exception: BaseException | None = None
    direct = False
    settlement: asyncio.Future[Verdict | Unavailable | None] | None = None
    unwritten_progress: tuple[int, int | None] | None = None
    last_write: asyncio.Future[bool | None] | None = None  # to the journal, which writes in order
    _kept_junctions: dict[tuple[str, int], bytes] | None = None

    def __init__(self, worker: "Worker", train: TrainSpec, job: Claimed) -> None:
        self._worker = worker
        self.train = train
        self.job = job

    @property
    def job_id(self) -> UUID:
        return UUID(int=self.job.id.int)  # asyncpg has a subclass of its own

    @property
    def attempt(self) -> int:
        return self.job.attempt

    @property
    def principal(self) -> Principal | None:
        return stored_principal(self.job.principal, self.job.roles)

    @property
    def scheduled_at(self) -> datetime:
        return to_datetime(self.job.scheduled_at)

    @property
    def must_not_overlap(self) -> bool:
        return self.job.keyed or self.train.policy.concurrency is not None

    def lease_left(self) -> float:
        return 0 if self.stop_reason is Stop.LEASE else self._worker.lease.left

    def note_waiting(self) -> None:
        self.waiting, self.started_at = True, None

    def note_started(self) -> None:
        self.waiting, self.started_at = False, time.monotonic()

    def stop(self, reason: Stop) -> None:
        """May be called from any thread. The first reason stands."""
        if self.stop_reason is None:
            self.stop_reason = reason
            self._worker.loop.call_soon_threadsafe(self._interrupt)

    def check_cancelled(self) -> bool:
        self.told_to_stop = self.stop_reason is not None
        return self.told_to_stop

    async def settled(self) -> Verdict | None:
        """For a direct run: its verdict once that is stored, or None if another got there first."""
        assert self.settlement
        if isinstance(result := await asyncio.shield(self.settlement), Unavailable):
            raise Unavailable(result.detail)
        return result

    def report_progress(self, done: int, total: int | None) -> None:
        write_is_due, self.unwritten_progress = self.unwritten_progress is not None, (done, total)
        if not write_is_due:
            loop = self._worker.loop
            loop.call_soon_threadsafe(loop.call_later, _PROGRESS_INTERVAL, self.write_progress)

    def write_progress(self) -> None:
        """An outage may lose it."""
        progress, self.unwritten_progress = self.unwritten_progress, None
        if progress:
            self._write(ProgressEntry(self.job.seq, self.attempt, *progress))

    async def begin_junction(self, name: str, occurrence: int) -> bytes | None:
        journal = self._worker.store.journal
        if self._kept_junctions is None and self.attempt > 1:
            self._kept_junctions = await self._patiently(lambda: journal.finished_junctions(self.job.seq))
        if self._kept_junctions and (kept := self._kept_junctions.pop((name, occurrence), None)) is not None:
            return kept
        if self.stop_reason is None:
            await self._record(JunctionEntry(self.job.seq, self.attempt, name, occurrence))
        if self.check_cancelled():
            raise asyncio.CancelledError
        return None

    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None:
        place = (self.job.seq, self.attempt, name, occurrence)
        if isinstance(outcome, Failure):
            text = outcome.type and f"{outcome.type}: {outcome.text}"
            await self._record(JunctionEntry(*place, None, outcome.message if outcome.final else "It failed.", text))
        elif len(outcome) > (limit := self._worker.settings.max_request_body_bytes):
            error = ValueError(f"The result of the junction {name} is over the {limit} bytes that can be kept.")
            await self.end_junction(name, occurrence, failure_of(error))
            raise error
        else:
            await self._record(JunctionEntry(*place, outcome))

    async def enqueue(self, train: TrainName, items: Sequence[tuple[object, Options]]) -> list[Result]:
        caller = as_parent(self.principal, self.job_id, self.job.traceparent)
        return await enqueue_children(self._worker.admission, train, items, caller, self._patiently)

    async def activate(self, schedule: str, input: object) -> Accepted | None:
        return await self._patiently(lambda: self._worker.schedules.activate(schedule, input, self.job_id))

    async def _patiently(self, action: Callable[[], Awaitable[T]]) -> T:
        """Wait out an outage, unless told to stop: a thread that waits here cannot be interrupted any other way."""
        while True:
            try:
                return await action()
            except Unavailable:
                if self.check_cancelled():
                    raise asyncio.CancelledError from None
                await asyncio.sleep(OUTAGE_RETRY)

    def _write(self, entry: Entry) -> asyncio.Future[bool | None]:
        self.last_write = self._worker.store.journal.record(entry)
        self.last_write.add_done_callback(lambda done: done.exception())  # nobody may be left to look
        return self.last_write

    async def _record(self, entry: JunctionEntry) -> None:
        cancel_requested = await self._patiently(lambda: asyncio.shield(self._write(entry)))
        if cancel_requested is not False:
            self.stop(Stop.CANCEL if cancel_requested else Stop.LEASE)

    def _interrupt(self) -> None:
        # One that has not started yet sees the reason when it does.
        if self.task and (self.started_at is not None or self.waiting):
            self.told_to_stop |= self.train.is_async
            self.task.cancel()
            self._worker.loop.call_later(_CANCEL_AGAIN_AFTER, self._interrupt)
