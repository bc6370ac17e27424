"""From claim to end. One statement stores the last batch's verdicts and claims the next, while a third batch runs."""

import asyncio
import contextvars
import logging
import time
from collections import deque
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from uuid import UUID

from shunter.admission.context import current_hook
from shunter.admission.enqueue import Admission
from shunter.background import Errands, ShuttingDown, Wakeup
from shunter.errors import Unavailable
from shunter.execution.bus import TrainBus
from shunter.execution.failure import Lost, NotDelivered
from shunter.execution.process.pool import pool_size
from shunter.logs import current_job, current_request_id
from shunter.principal import current_trust
from shunter.schedules.firing import Schedules
from shunter.store.bell import CANCEL, WORK
from shunter.store.cluster import Member
from shunter.store.lifecycle import verdict_on
from shunter.store.records import (
    RETURNS,
    SUSPECT_AFTER_LOSSES,
    Action,
    Claimed,
    Demand,
    Exchange,
    NewJob,
    Stage,
)
from shunter.worker.attempt import Attempt, Stop
from shunter.worker.lease import Lease
from shunter.worker.pooled import PooledClaims
from shunter.worker.verdicts import judge, success
from shunter.worker.watchdog import Watchdog

log = logging.getLogger("shunter.worker")

CANCEL_POLL = 0.4
_LARGEST_CLAIM = 500
_LARGEST_VERDICT_BATCH_BYTES = 8 * 1024 * 1024
_MANY_VERDICTS = 32
_SHORTEST_NAP = 0.005
_TIME_TO_STOP = 3.0
_REST_AFTER_UNDELIVERED = 1.0  # so that a runner's outage does not churn through the whole backlog


class Worker:
    """Every running app has one. With no `trains` it claims nothing, and only carries direct runs."""

    attempt_type: type[Attempt] = Attempt

    def __init__(
        self,
        id: str,
        trains: Sequence[str],
        admission: Admission,
        schedules: Schedules,
        bus: TrainBus,
        errands: Errands,
    ) -> None:
        self.id = id
        self.trains = trains
        self.admission = admission
        self.schedules = schedules
        self.settings = admission.settings
        self.store = admission.store
        self.errands = errands
        self.loop = asyncio.get_running_loop()
        self.slots = self.settings.worker_concurrency
        self.draining = False
        self.slots_in_use = 0  # until the verdict is stored, so an outage cannot pile up results
        self.running: set[Attempt] = set()
        self.wakeup = self.store.bell.subscribe(WORK)
        self.many_ended = Wakeup()
        self.cancel_wakeup = self.store.bell.subscribe(CANCEL)
        self.idle = Wakeup()  # set when an exchange leaves nothing running and nothing to claim
        self.watchdog = Watchdog(self.running, admission.metrics)
        member = Member(id, trains, self.slots if trains else 0, self.settings.lease)
        self.lease = Lease(member, self.settings, admission.metrics, self.running, self.watchdog.tick)
        self._executor_of = cache(bus.executor_of)
        pooled = admission.catalog.pooled
        self.pooled = PooledClaims(self.store, pooled, pool_size(self.settings), self.running) if pooled else None
        self._metrics = admission.metrics
        self._exchanging = asyncio.Lock()
        self._storing: list[Attempt] = []
        self._ended: deque[Attempt] = deque()
        self._suspect: Attempt | None = None
        self._resting_until: dict[str, float] = {}
        self._direct_ids: set[UUID] = set()
        self._reconcile_at = time.monotonic() + self.settings.lease
        # Nothing of whoever starts or calls the worker, such as its trust or its hook, may reach a train.
        self._context = contextvars.copy_context()
        for variable in (current_trust, current_hook, current_request_id):
            self._context.run(variable.set, None)

    def in_clean_context(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.loop.create_task(work, context=self._context.copy())

    async def exchange(self) -> float | None:
        """The worker's one step. Gives the time until there may be more to do."""
        async with self._exchanging:
            if time.monotonic() >= self._reconcile_at:
                await self._release_unknown_jobs()
            ended = self._take_ended()
            demand = self._demand(freed=sum(not attempt.direct for attempt in (*ended, *self._storing)))
            result = await self._exchange(ended, demand) if ended or demand.slots else Exchange((), (), (), None)
        if self._ended or 0 < len(result.claimed) == demand.slots or (result.due_in is not None and result.due_in <= 0):
            return 0
        if not self.wakeup.pending:  # otherwise this exchange may have looked before the new work was committed
            self._note_if_idle()
        return result.due_in and max(result.due_in, _SHORTEST_NAP)

    async def store_verdicts(self) -> None:
        """Many verdicts need not wait for the claim that is under way: they get a connection of their own."""
        if self._exchanging.locked() and len(self._ended) >= _MANY_VERDICTS and not self.store.database.single_writer:
            self._storing = self._take_ended()
            try:
                await self._exchange(self._storing, Demand(self.id, (), 0, False))
            finally:
                self._storing = []
                self.wakeup.set()  # the claim may have missed what they freed

    def is_waiting_for(self, job: NewJob) -> bool:
        busy = self._exchanging.locked() or self._ended or self.slots_in_use >= self.slots
        return not (busy or self.pooled) and job.stage == Stage.READY and job.train in self.trains

    async def write_and_claim(self, job: NewJob) -> Exchange:
        """A lone job that arrives at an idle worker is committed and claimed at once, which saves it a commit."""
        async with self._exchanging:
            result = await self._exchange([], self._demand(freed=0)._replace(arrivals=[job]))
        if len(result.claimed) > 1 or (result.due_in is not None and result.due_in < self.settings.poll_interval):
            self.wakeup.set()
        return result

    async def _exchange(self, ended: list[Attempt], demand: Demand) -> Exchange:
        lease_losses = self.lease.losses
        try:
            verdicts = [attempt.verdict for attempt in ended]
            result = await (self.pooled or self.store.lifecycle).exchange(verdicts, demand)
        except Exception as error:
            self._hold(ended, error)
            raise
        self._forget(ended, result.stale)
        if started := [self._take_on(job) for job in result.claimed]:
            # Not at once, so that the next exchange, or a caller's answer, is on its way before they run.
            self.loop.call_soon(self._launch, started, context=self._context)
        if lease_losses != self.lease.losses or not self.lease.valid or self.draining:
            for attempt in started:
                attempt.stop(Stop.SHUTDOWN if self.draining else Stop.LEASE)
        return result

    async def run_direct(self, job: NewJob) -> Attempt | None:
        """Write a job as running here, and run it. None if its idempotency key is taken."""
        if self.draining:
            raise ShuttingDown
        if not self.lease.valid:
            raise Unavailable
        self._direct_ids.add(job.id)
        try:
            if (seq := await self.store.intake.add(job._replace(stage=Stage.RUNNING, worker=self.id))) is None:
                return None
            claimed = Claimed(
                seq, job.id, job.train, job.input, 1, 0, 0, False, 0, time.time(), job.principal, job.roles,
                job.traceparent,
            )  # fmt: skip
            context = self._context.copy()
            context.run(current_request_id.set, current_request_id.get())
            attempt = self._take_on(claimed, direct=True)
            context.run(self._launch, [attempt])
            attempt.settlement = self.loop.create_future()
            if not self.lease.valid:
                attempt.stop(Stop.LEASE)
            assert attempt.task
            await asyncio.wait([attempt.task])
            return attempt
        except Unavailable:
            self._reconcile_at = 0
            raise
        finally:
            self._direct_ids.discard(job.id)

    async def pass_on_cancels(self) -> None:
        if self.running:
            requested = await self.store.lifecycle.cancel_requests(self.id)
            for attempt in self.running if requested else ():
                if attempt.job.seq in requested:
                    attempt.stop(Stop.CANCEL)

    async def drain(self) -> None:
        """Stop claiming and give running jobs their grace. The rest are stopped, and only then given back."""
        self.draining = True
        if not await self.until_idle(self.settings.shutdown_grace):
            for attempt in self.running:
                attempt.stop(Stop.SHUTDOWN)
            await self.until_idle(_TIME_TO_STOP)
        if self.running:
            log.warning("%d jobs did not stop. They are redelivered once this process is gone.", len(self.running))

    def _demand(self, freed: int) -> Demand:
        # At most half of the slots at a time, so that the database and this process are both kept busy.
        slots = min(self.slots - self.slots_in_use + freed, (self.slots + 1) // 2, _LARGEST_CLAIM)
        trains = self.trains
        if self._resting_until:
            self._resting_until = {name: at for name, at in self._resting_until.items() if at > time.monotonic()}
            trains = [name for name in trains if name not in self._resting_until]
        claims = trains and not self.draining and self.lease.valid
        return Demand(self.id, trains, max(slots, 0) if claims else 0, self._suspect not in self.running)

    def _take_on(self, job: Claimed, direct: bool = False) -> Attempt:
        attempt = self.attempt_type(self, self.admission.catalog[job.train], job)
        if direct:
            attempt.direct = True
        else:
            self.slots_in_use += 1
            self._metrics.job_wait[job.train,].observe(job.waited)
        if job.losses >= SUSPECT_AFTER_LOSSES:
            self._suspect = attempt
        self.running.add(attempt)
        return attempt

    def _launch(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            attempt.task = self.loop.create_task(self._run(attempt))

    async def _run(self, attempt: Attempt) -> None:
        job, train, output, error = attempt.job, attempt.train, None, None
        current_job.set((job.id, train.name))
        if attempt.stop_reason is None:
            attempt.started_at = time.monotonic()
            try:
                output = await self._executor_of(train).execute(train, job.input, attempt)
            except BaseException as raised:  # whatever a train raises, its job ends and the worker lives on
                error = raised
            took = time.monotonic() - attempt.started_at if attempt.started_at else 0.0
            self._metrics.job_duration[train.name,].observe(took)
            if took > train.policy.timeout and attempt.stop_reason is None:
                attempt.stop_reason = Stop.TIMEOUT

        max_output = self.settings.max_request_body_bytes
        if output is not None and attempt.stop_reason is None and len(output) <= max_output:
            attempt.verdict = success(job, output)
        else:
            attempt.verdict = judge(attempt, output, error, max_output)
            attempt.exception = error if attempt.direct else None
            if isinstance(error, NotDelivered):
                self._metrics.attempts_undelivered[job.train,] += 1
                self._resting_until[job.train] = time.monotonic() + _REST_AFTER_UNDELIVERED
            self._metrics.attempts_lost[job.train,] += type(error) is Lost
        attempt.task = None
        if attempt.unwritten_progress:
            attempt.write_progress()
        if attempt.last_write:  # the verdict would fence it out
            attempt.last_write.add_done_callback(lambda _: self._end(attempt))
        else:
            self._end(attempt)

    def _end(self, attempt: Attempt) -> None:
        self.running.remove(attempt)
        self._ended.append(attempt)
        if (count := len(self._ended)) == 1:
            self.wakeup.set()
        elif count == _MANY_VERDICTS:
            self.many_ended.set()

    def _take_ended(self) -> list[Attempt]:
        ended, size = [], 0
        while self._ended and size < _LARGEST_VERDICT_BATCH_BYTES:
            ended.append(attempt := self._ended.popleft())
            size += 1000 + len(attempt.verdict.output or attempt.verdict.error_traceback or "")
        return ended

    def _hold(self, ended: list[Attempt], error: Exception) -> None:
        """Keep the verdicts for the next try. The exchange may have committed all the same."""
        self._ended.extendleft(reversed(ended))
        self._reconcile_at = 0
        if self.draining:
            self._note_if_idle()  # with nothing to store, a shutdown need not wait for the database
        for attempt in self._ended:
            if attempt.settlement and not attempt.settlement.done():
                attempt.settlement.set_result(error if isinstance(error, Unavailable) else Unavailable())

    def _forget(self, ended: list[Attempt], stale: Sequence[int]) -> None:
        others_may_have_work = False
        for attempt in ended:
            others_may_have_work |= attempt.job.keyed or attempt.verdict.action in RETURNS
            if not attempt.direct:
                self.slots_in_use -= 1
            elif attempt.settlement and not attempt.settlement.done():
                attempt.settlement.set_result(None if attempt.job.seq in stale else attempt.verdict)
        if others_may_have_work or (ended and self.draining):
            self.store.bell.ring_elsewhere(WORK)

    async def _release_unknown_jobs(self) -> None:
        """A commit whose answer was lost can leave jobs in this worker's name that it never heard of."""
        try:
            rows = await self.store.lifecycle.running_on(self.id)
        except Unavailable as outage:
            self._hold([], outage)
            raise
        known = {(attempt.job.seq, attempt.job.attempt) for attempt in (*self.running, *self._ended, *self._storing)}
        unknown = [row for row in rows if (row.seq, row.attempt) not in known and row.id not in self._direct_ids]
        await self.store.lifecycle.settle(
            [verdict_on(r, Action.DISCARDED if r.direct else Action.RELEASED) for r in unknown]
        )
        self._reconcile_at = time.monotonic() + self.settings.lease

    def _note_if_idle(self) -> None:
        if not (self.running or self._ended or self._storing or self._direct_ids):
            self.idle.set()

    async def until_idle(self, timeout: float) -> bool:
        await self.idle.wait(0)
        self.wakeup.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.idle.wait(2 * timeout)
                return True
        return False
