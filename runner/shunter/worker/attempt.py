"""One attempt at a job, from its claim until its verdict is stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypeVar
from uuid import UUID

from shunter.admission.batch import Result
from shunter.admission.enqueue import Admission
from shunter.core.background import OUTAGE_RETRY
from shunter.core.jobs import Accepted, to_datetime
from shunter.core.principal import Principal, stored_principal
from shunter.core.settings import Settings
from shunter.errors import Unavailable
from shunter.execution.failure import Failure, RunEnded
from shunter.execution.run import Child, Junction, JunctionCall, Run, Stop
from shunter.store.journal import Entry, Fence, JunctionEntry, ProgressEntry
from shunter.store.open_transactions import refuse_second_writer
from shunter.store.records import Claimed, Verdict
from shunter.store.store import Store
from shunter.trains.spec import TrainSpec
from shunter.trains.train import TrainName
from shunter.worker.children import as_parent, enqueue_children
from shunter.worker.junctions import JunctionMatcher

T = TypeVar("T")


class _Lease(Protocol):
    @property
    def left(self) -> float: ...


class _Schedules(Protocol):
    async def activate(self, name: str, input: object, by: UUID, /) -> Accepted | None: ...


@dataclass(frozen=True, slots=True)
class AttemptDependencies:
    """What all the attempts of one worker use."""

    loop: asyncio.AbstractEventLoop
    settings: Settings
    store: Store
    admission: Admission
    schedules: _Schedules
    lease: _Lease


class Attempt(Run):
    verdict: Verdict  # set as soon as the train has stopped
    exception: BaseException | None = None
    direct = False
    settlement: asyncio.Future[Verdict | Unavailable | None] | None = None
    last_write: asyncio.Future[None] | None = None  # while writes are under way; the verdict waits for them
    _writes_under_way = 0
    _matcher: JunctionMatcher | None = None

    def __init__(self, dependencies: AttemptDependencies, train: TrainSpec, job: Claimed) -> None:
        self._uses = dependencies
        self.loop = dependencies.loop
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
    def has_ended(self) -> bool:
        return hasattr(self, "verdict")

    @property
    def max_result_bytes(self) -> int:
        return self._uses.settings.max_request_body_bytes

    @property
    def must_not_overlap(self) -> bool:
        return self.job.keyed or self.train.policy.concurrency is not None

    def lease_left(self) -> float:
        return 0 if self.stop_reason is Stop.LEASE else self._uses.lease.left

    async def settled(self) -> Verdict | None:
        """For a direct run: its verdict once that is stored, or None if another got there first."""
        assert self.settlement
        if isinstance(result := await asyncio.shield(self.settlement), Unavailable):
            raise Unavailable(result.detail)
        return result

    async def begin_junction(self, call: JunctionCall) -> Junction:
        if self._matcher is None:
            journal = self._uses.store.journal
            earlier = await self._despite_outages(lambda: journal.earlier(self._fence)) if self.attempt > 1 else ()
            self._matcher = self._matcher or JunctionMatcher(earlier)  # another call may have made it meanwhile
        junction = await self._matcher.match(call)
        if junction.kept is None:
            if self.stop_reason is None:
                await self._record(JunctionEntry(self._fence, call.name, junction.occurrence, call.digest))
            if self.check_cancelled():
                raise asyncio.CancelledError
        return junction

    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None:
        entry = JunctionEntry(self._fence, name, occurrence)
        if isinstance(outcome, Failure):
            message = outcome.message if outcome.final else "It failed."
            entry = entry._replace(error_message=message, error_text=outcome.type and f"{outcome.type}: {outcome.text}")
        else:
            entry = entry._replace(result=outcome)
        await self._record(entry)

    def name_of(self, train: TrainName) -> str:
        return self._uses.admission.catalog.name_of(train)

    async def enqueue(self, train: TrainName, children: Sequence[Child]) -> list[Result]:
        caller = as_parent(self.principal, self.job_id, self.job.traceparent)
        return await self._before_verdict(lambda: enqueue_children(self._uses.admission, train, children, caller))

    async def activate(self, schedule: str, input: object) -> Accepted | None:
        return await self._before_verdict(lambda: self._uses.schedules.activate(schedule, input, self.job_id))

    @property
    def _fence(self) -> Fence:
        return Fence(self.job.seq, self.job_id, self.job.attempt)

    def _store_progress(self, done: int, total: int | None) -> None:
        self._write(ProgressEntry(self._fence, done, total))  # It is not tried again, so an outage may lose it.

    async def _record(self, entry: JunctionEntry) -> None:
        cancel_requested = await self._despite_outages(lambda: asyncio.shield(self._write(entry)))
        if cancel_requested is not False:
            self.stop(Stop.CANCEL if cancel_requested else Stop.LEASE)

    def _write(self, entry: Entry) -> asyncio.Future[bool | None]:
        def on_done(write: asyncio.Future[bool | None]) -> None:
            self._end_write()
            if not write.cancelled():
                write.exception()  # marks an error as seen, since nobody may be waiting for it

        write = self._uses.store.journal.record(entry)
        self._begin_write()
        write.add_done_callback(on_done)
        return write

    async def _before_verdict(self, action: Callable[[], Awaitable[T]]) -> T:
        """If the train returns while a task of its own is in this write, the job does not end until the write has."""
        self._begin_write()
        try:
            return await self._despite_outages(action)
        finally:
            self._end_write()

    def _begin_write(self) -> None:
        self._writes_under_way += 1
        self.last_write = self.last_write or self.loop.create_future()

    def _end_write(self) -> None:
        self._writes_under_way -= 1
        if self.last_write and not self._writes_under_way:
            self.last_write.set_result(None)
            self.last_write = None

    async def _despite_outages(self, action: Callable[[], Awaitable[T]]) -> T:
        """It gives up when the train must stop, because a thread that waits here cannot be interrupted otherwise."""
        while not self.has_ended:
            try:
                return await action()
            except Unavailable:
                if self.check_cancelled():
                    raise asyncio.CancelledError from None
                refuse_second_writer()  # another task of the train may have taken SQLite's write lock since
                await asyncio.sleep(OUTAGE_RETRY)
        raise RunEnded
