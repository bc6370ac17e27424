"""From claim to end. One statement stores the last batch's verdicts and claims the next, while a third batch runs."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from shunter.admission.enqueue import Admission
from shunter.background import Errands, ShuttingDown, Wakeup
from shunter.catalog import Catalog
from shunter.errors import Unavailable
from shunter.execution.bus import TrainBus
from shunter.execution.failure import Lost, NotDelivered
from shunter.execution.process.pool import pool_size
from shunter.hooks.context import current_hook
from shunter.logs import current_job, current_request_id
from shunter.principal import current_trust
from shunter.schedules.firing import Schedules
from shunter.settings import Settings
from shunter.store.bell import CANCEL, WORK
from shunter.store.lifecycle import verdict_on
from shunter.store.members import Member
from shunter.store.records import (
    RETURNS,
    Action,
    Claimed,
    Demand,
    Exchange,
    NewJob,
    Stage,
)
from shunter.worker.attempt import Attempt, Stop
from shunter.worker.end_rate import HORIZON
from shunter.worker.lease import Lease
from shunter.worker.pooled import exchange_with_pool
from shunter.worker.slots import Slots
from shunter.worker.turns import TrainTurns
from shunter.worker.unreadable import UnreadableJobs
from shunter.worker.unstored import UnstoredVerdicts
from shunter.worker.verdicts import judge, success, unstarted
from shunter.worker.watchdog import Watchdog

log = logging.getLogger("shunter.worker")

CANCEL_POLL = 0.4
_MANY_VERDICTS = 32
_SHORTEST_NAP = 0.005
_TIME_TO_STOP = 3.0
_NOTHING = Exchange((), (), (), None)


class PoolUse(NamedTuple):
    busy: int
    processes: int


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
        self.admission = admission
        self.trains = trains
        self.schedules = schedules
        self.settings = admission.settings
        self.store = admission.store
        self.errands = errands
        self.loop = asyncio.get_running_loop()
        self._slots = _slots_for(admission.catalog, self.settings)
        self.draining = False
        self.running: set[Attempt] = set()
        self.wakeup = self.store.bell.subscribe(WORK)
        self.many_ended = Wakeup()
        self.cancel_wakeup = self.store.bell.subscribe(CANCEL)
        self.idle = Wakeup()  # set when an exchange leaves nothing running and nothing to claim
        self.watchdog = Watchdog(self.running, admission.metrics, self._slots.size)
        member = Member(id, trains, self._slots.size if trains else 0, self.settings.lease)
        self.lease = Lease(member, self.settings, admission.metrics, self.running, self.watchdog.tick)
        self.unreadable = UnreadableJobs(self.store, lambda: self._models)
        self._executor_of = cache(bus.executor_of)
        self._metrics = admission.metrics
        self._exchanging = asyncio.Lock()
        self._unstored = UnstoredVerdicts()
        self._direct_ids: set[UUID] = set()
        self._reconcile_at = time.monotonic() + self.settings.lease
        self._lease_losses = 0  # when the jobs that wait for a slot were claimed
        # Nothing of whoever starts or calls the worker, such as its trust or its hook, may reach a train.
        self._context = contextvars.copy_context()
        for variable in (current_trust, current_hook, current_request_id):
            self._context.run(variable.set, None)

    @property
    def trains(self) -> Sequence[str]:
        return self._trains

    @trains.setter
    def trains(self, trains: Sequence[str]) -> None:
        specs = [self.admission.catalog[name] for name in trains]
        self._trains = trains
        self._models = {name: spec.input.fingerprint for spec in specs for name in spec.names}
        self._turns = TrainTurns(list(self._models))

    @property
    def slots(self) -> int:
        return self._slots.size

    @property
    def slots_in_use(self) -> int:
        return min(self._slots.held, self._slots.size)

    @property
    def pooled(self) -> PoolUse | None:
        return PoolUse(self._slots.processes_busy, self._slots.processes) if self._slots.pooled else None

    def in_clean_context(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.loop.create_task(work, context=self._context.copy())

    async def exchange(self) -> float | None:
        """The worker's one step. Gives the time until there may be more to do."""
        async with self._exchanging:
            reconciles = time.monotonic() >= self._reconcile_at
            self._give_back(self._slots.give_back(everything=reconciles or not self._may_start()))
            if reconciles:
                await self._reconcile()
            ended = self._unstored.take()
            demand = self._demand()
            result = await self._exchange(ended, demand) if ended or demand.slots else _NOTHING
            if result is _NOTHING:
                self._start(self._slots.add((), may_start=self._may_start()))  # a suspect's wait may be over
        if not self._slots.runs_low:
            return HORIZON / 2  # the jobs that wait keep the slots busy, so verdicts may gather
        if self._unstored.waiting or 0 < len(result.claimed) == demand.slots:
            return 0
        if result.due_in is not None and result.due_in <= 0:
            return 0
        if not self.wakeup.pending:  # otherwise this exchange may have looked before the new work was committed
            self._note_if_idle()
        pause = result.due_in and max(result.due_in, _SHORTEST_NAP)
        return min(pause or HORIZON, HORIZON) if self._slots.has_waiting else pause

    async def store_verdicts(self) -> None:
        """Many verdicts need not wait for the claim that is under way: they get a connection of their own."""
        many = len(self._unstored.waiting) >= _MANY_VERDICTS
        if many and self._exchanging.locked() and not self.store.database.single_writer:
            try:
                await self._exchange(self._unstored.take(), Demand(self.id, (), 0, False))
            finally:
                self.wakeup.set()  # the claim may have missed what they freed

    def is_waiting_for(self, job: NewJob) -> bool:
        busy = self._exchanging.locked() or self._unstored.waiting or self._slots.held >= self._slots.size
        return not (busy or self._slots.pooled) and job.stage == Stage.READY and job.train in self._models

    async def write_and_claim(self, job: NewJob) -> Exchange:
        """A lone job that arrives at an idle worker is committed and claimed at once, which saves it a commit."""
        async with self._exchanging:
            result = await self._exchange([], self._demand()._replace(arrivals=[job]))
        if len(result.claimed) > 1 or (result.due_in is not None and result.due_in < self.settings.poll_interval):
            self.wakeup.set()
        return result

    async def _exchange(self, ended: list[Attempt], demand: Demand) -> Exchange:
        lease_losses, lifecycle, slots = self.lease.losses, self.store.lifecycle, self._slots
        verdicts = [attempt.verdict for attempt in ended]
        try:
            if slots.pooled:
                room = slots.wanted_for_processes()
                result = await exchange_with_pool(lifecycle, verdicts, demand, slots.pooled, room)
            else:
                result = await lifecycle.exchange(verdicts, demand)
        except Exception as error:
            self._keep(ended, error)
            raise
        slots.held -= self._unstored.stored(ended, result.stale)
        if (ended and self.draining) or any(one.job.keyed or one.verdict.action in RETURNS for one in ended):
            self.store.bell.ring_elsewhere(WORK)
        if result.claimed:
            self._turns.note(result.claimed)
            if not slots.has_waiting:
                self._lease_losses = lease_losses
        self._start(slots.add(result.claimed, may_start=self._may_start()))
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
                seq, job.id, job.train, 1, None, job.input, 0, 0, False, 0, time.time(), job.principal, job.roles,
                job.traceparent,
            )  # fmt: skip
            context = self._context.copy()
            context.run(current_request_id.set, current_request_id.get())
            attempt = self.attempt_type(self, self.admission.catalog[job.train], claimed)
            attempt.direct = True
            self.running.add(attempt)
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
            try:
                requested = await self.store.lifecycle.cancel_requests(self.id)
            except Unavailable:
                self._reconcile_at = 0
                raise
            for attempt in self.running if requested else ():
                if attempt.job.id in requested:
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

    def _may_start(self) -> bool:
        """A job that was claimed under a lease which has since lapsed may be another worker's by now."""
        return not self.draining and self.lease.valid and self.lease.losses == self._lease_losses

    def _demand(self) -> Demand:
        trains, being_freed = self._turns.current(), self._unstored.queued_under_way
        slots = self._slots.wanted(being_freed) if trains and not self.draining and self.lease.valid else 0
        return Demand(self.id, trains, slots, self._slots.takes_suspect, (), [self._models[name] for name in trains])

    def _start(self, jobs: Sequence[Claimed]) -> None:
        if not jobs:
            return
        catalog, waits, started = self.admission.catalog, self._metrics.job_wait, []
        for job in jobs:
            train = catalog[job.train]
            started.append(self.attempt_type(self, train, job))
            waits[train.name,].observe(job.waited)
        self.running.update(started)
        for attempt in started:
            if attempt.must_not_overlap:
                self.lease.cover(attempt)
        if not self._may_start():  # checked after they are in `running`, where the lease's thread sees them
            for attempt in started:
                attempt.stop(Stop.SHUTDOWN if self.draining else Stop.LEASE)
        # Not at once, so that the next exchange, or a caller's answer, is on its way before they run.
        self.loop.call_soon(self._launch, started, context=self._context)

    def _give_back(self, jobs: Sequence[Claimed]) -> None:
        for job in jobs:
            attempt = self.attempt_type(self, self.admission.catalog[job.train], job)
            attempt.verdict = unstarted(job, Action.UNCLAIMED)
            self._unstored.waiting.append(attempt)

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
            if not attempt.direct:
                error = await self._reconsidered(attempt, error)
            attempt.verdict = judge(attempt, output, error, max_output, self._slots.suspect_is_alone)
            attempt.exception = error if attempt.direct else None
            if isinstance(error, NotDelivered):
                self._metrics.attempts_undelivered[train.name,] += 1
                self._turns.rest(job.train)
            self._metrics.attempts_lost[train.name,] += type(error) is Lost
        attempt.task = None
        if attempt.unwritten_progress:
            attempt.write_progress()
        if attempt.last_write:  # the verdict would fence it out
            attempt.last_write.add_done_callback(lambda _: self._end(attempt))
        else:
            self._end(attempt)

    async def _reconsidered(self, attempt: Attempt, error: BaseException | None) -> BaseException | None:
        attempt.started_at, started_at = None, attempt.started_at  # so that a stop does not cancel this task
        try:
            return await self.unreadable.reconsider(attempt.train, attempt.job, error)
        finally:
            attempt.started_at = started_at

    def _end(self, attempt: Attempt) -> None:
        self.running.remove(attempt)
        self._unstored.waiting.append(attempt)
        if not attempt.direct:
            self._slots.end(attempt.job)
            if self._slots.has_waiting and self._may_start():
                self._start(self._slots.take_startable())
        if attempt.direct or self._slots.runs_low:
            self.wakeup.set()
            if len(self._unstored.waiting) == _MANY_VERDICTS:
                self.many_ended.set()

    def _keep(self, ended: list[Attempt], error: Exception) -> None:
        """The exchange has failed, but may have committed all the same."""
        self._unstored.keep(ended, error)
        self._reconcile_at = 0
        if self.draining:
            self._note_if_idle()  # with nothing to store, a shutdown need not wait for the database

    async def _reconcile(self) -> None:
        """Compare the jobs that the database has in this worker's name with those that it holds.

        A commit whose answer was lost leaves jobs that it never heard of, which it gives back. A failover that lost
        commits leaves it running jobs that another worker may claim, which it stops.
        """
        running_before = self.running.copy()
        try:
            rows = await self.store.lifecycle.running_on(self.id)
        except Unavailable as outage:
            self._keep([], outage)
            raise
        stored = {(row.id, row.attempt): row for row in rows}
        for attempt in running_before & self.running:
            if (attempt.job.id, attempt.job.attempt) not in stored:
                attempt.stop(Stop.LEASE)
        held = {(one.job.id, one.job.attempt) for one in (*running_before, *self.running, *self._unstored)}
        unknown = [row for key, row in stored.items() if key not in held and row.id not in self._direct_ids]
        verdicts = [verdict_on(row, Action.DISCARDED if row.direct else Action.RELEASED) for row in unknown]
        if len(await self.store.lifecycle.settle(verdicts)) == len(verdicts):
            self._reconcile_at = time.monotonic() + self.settings.lease

    def _note_if_idle(self) -> None:
        if not (self.running or self._unstored or self._slots.held or self._direct_ids):
            self.idle.set()

    async def until_idle(self, timeout: float) -> bool:
        await self.idle.wait(0)
        self.wakeup.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.idle.wait(2 * timeout)
                return True
        return False


def _slots_for(catalog: Catalog, settings: Settings) -> Slots:
    pooled = [name for train in catalog.pooled for name in catalog[train].names]
    urgent = [name for t in catalog.values() if t.policy.at_most_once or t.policy.rate for name in t.names]
    return Slots(settings.worker_concurrency, pool_size(settings), pooled, urgent)
