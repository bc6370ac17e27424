"""Direct runs: the train runs in this process while the caller waits. It skips the hook and the subject key."""

import asyncio
from contextlib import ExitStack
from typing import NamedTuple
from uuid import UUID

from shunter.admission.draft import read
from shunter.admission.enqueue import Admission
from shunter.admission.limits import RunLimits
from shunter.admission.options import Options
from shunter.background import Errands, Shutdown
from shunter.catalog import TrainSpec
from shunter.errors import JobCancelled, ShunterError, TrainFailed, TrainRefused, TrainTimeout, Unavailable, WorkerLost
from shunter.execution.failure import NOT_DELIVERED
from shunter.jobs import ErrorCode, State
from shunter.principal import Caller
from shunter.store.lookup import AnyRow
from shunter.store.records import Action, NewJob, Origin, Verdict
from shunter.waiting import Waiters
from shunter.worker.attempt import Attempt
from shunter.worker.loop import Worker

_ERRORS: dict[str | None, type[ShunterError]] = {
    ErrorCode.TRAIN_REFUSED: TrainRefused,
    ErrorCode.TRAIN_TIMEOUT: TrainTimeout,
    ErrorCode.WORKER_LOST: WorkerLost,
}


class Ran(NamedTuple):
    id: UUID
    output: bytes  # as stored


class DirectRuns:
    def __init__(
        self, admission: Admission, worker: Worker, waiters: Waiters, errands: Errands, shutdown: Shutdown
    ) -> None:
        self._admission = admission
        self._worker = worker
        self._waiters = waiters
        self._errands = errands
        self._shutdown = shutdown
        self.limits = RunLimits(admission.settings)

    async def run(self, train: TrainSpec, given: object, caller: Caller, key: str | None) -> Ran:
        admission = self._admission
        draft = await read(train, given, caller, Options(idempotency_key=key), Origin.RUN, admission.settings)
        job, draft.input = draft.job, None
        earlier = await admission.unless_paused(draft)
        # An earlier run that is discarded never started, so its repeat takes its place.
        while earlier is None or not (ran := await self._answer_when_ended(earlier.id)):
            async with self._shutdown.interrupts():
                slots = await self.limits.take(train, caller.principal)
            with slots.on_failure():
                if slots.waited and (earlier := await admission.unless_paused(draft)):  # it may be paused by now
                    slots.close()
                    continue
            # An errand, because a run that has started goes on if its caller leaves.
            if attempt := await asyncio.shield(self._errands.start(self._run_in(slots, job))):
                if verdict := await attempt.settled():
                    return _answer(job.id, verdict.action, verdict, attempt.exception)
                if ran := await self._answer_when_ended(job.id):
                    return ran
                raise Unavailable(NOT_DELIVERED)
            earlier = await admission.repeats.earlier(job)
        return ran

    async def _run_in(self, slots: ExitStack, job: NewJob) -> Attempt | None:
        with slots:
            return await self._worker.run_direct(job)

    async def _answer_when_ended(self, job_id: UUID) -> Ran | None:
        lookup = self._admission.store.lookup
        while (found := await lookup.by_id(job_id)) and not found.state.ended:
            await self._waiters.until_ended(found.row.seq, self._admission.settings.database_timeout)
        return _answer(job_id, found.state, found.row, None) if found else None


def _answer(job_id: UUID, state: str, end: Verdict | AnyRow, cause: BaseException | None) -> Ran:
    if state == State.SUCCEEDED:
        assert end.output is not None
        return Ran(job_id, end.output)
    if state == Action.DISCARDED:
        raise Unavailable(NOT_DELIVERED) from cause
    if state == State.CANCELLED:
        raise JobCancelled(job_id=job_id)
    raise _ERRORS.get(end.error_code, TrainFailed)(end.error_message, job_id=job_id) from cause
