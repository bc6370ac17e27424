"""Firing schedules. Every replica does, and a tick's idempotency key lets only one of them make its job.

A schedule's job skips authorization, the caps, the hook and the subject key.
"""

import asyncio
import logging
import sys
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from shunter.admission.draft import key_digest
from shunter.admission.enqueue import Admission
from shunter.background import Wakeup
from shunter.catalog import as_json
from shunter.errors import InvalidInput, InvalidState
from shunter.jobs import Accepted, State, new_job_id, to_datetime
from shunter.operations import require_operator
from shunter.principal import Caller
from shunter.schedules.timetable import Schedule, Timetable
from shunter.schedules.timing import Cron, Every
from shunter.store.bell import ENDED
from shunter.store.lookup import AnyRow, state_of
from shunter.store.records import NewJob, Origin
from shunter.store.schedules import ScheduleMarks

log = logging.getLogger("shunter.schedules")

_REST = 0.05


@dataclass
class ScheduleInfo:
    name: str
    train: str
    cron: str | None
    every: float | None
    after: str | None
    tz: str | None
    dormant: bool
    paused: bool
    next_run_at: datetime | None
    last_run_at: datetime | None
    last_job_id: UUID | None
    last_state: State | None


class Schedules:
    def __init__(self, timetable: Timetable, admission: Admission) -> None:
        self._timetable = timetable
        self._admission = admission
        self._marks = ScheduleMarks(admission.store.database)
        self._has_dependents = any(one.after and not one.dormant for one in timetable.values())
        self.clock_runs = True  # a test's sandbox stops it
        self.wakeup = admission.store.bell.subscribe(ENDED) if self._has_dependents else Wakeup()

    async def declare(self) -> None:
        for schedule in self._timetable.values():
            await self._marks.declare(schedule.name, schedule.rule, self._parent_principal(schedule))

    async def step(self) -> float | None:
        """Gives the time until the next tick."""
        if not (self._timetable and self.clock_runs):
            return None
        if self._has_dependents:
            await asyncio.sleep(_REST)  # every end of any job wakes this
        standings = await self._marks.standings()
        await self.fire_dependents(standings)
        return await self.fire_due(standings)

    async def fire_due(self, standings: dict[str, AnyRow]) -> float | None:
        pauses = []
        for schedule in self._timetable.values():
            if schedule.timing and not (standing := standings[schedule.name]).paused:
                if (pause := schedule.timing.next_after(standing.mark) - standing.now) <= 0:
                    await self._tick(schedule, standing, schedule.timing.latest(standing.mark, standing.now))
                pauses.append(pause)
        return min(pauses, default=None)

    async def fire_dependents(self, standings: dict[str, AnyRow] | None = None) -> bool:
        """A dependent whose last job is unfinished keeps its parent's success for afterwards."""
        standings, fired = standings or await self._marks.standings(), False
        for schedule in self._timetable.values():
            standing, parent = standings[schedule.name], self._parent_principal(schedule)
            if not parent or schedule.dormant or standing.paused or _is_busy(standing):
                continue
            if success := await self._marks.newer_success(parent, standing.mark):
                await self._tick(schedule, standing, success)
                fired = True
        return fired

    async def list(self, caller: Caller) -> list[ScheduleInfo]:
        require_operator(caller)
        standings = await self._marks.standings()
        return [self._info(schedule, standings[name]) for name, schedule in sorted(self._timetable.items())]

    async def set_paused(self, name: str, paused: bool, caller: Caller) -> ScheduleInfo:
        require_operator(caller)
        schedule = self._timetable.find(name)
        await self._marks.set_paused(name, paused, self._parent_principal(schedule))
        self.wakeup.set()
        return self._info(schedule, (await self._marks.standings())[name])

    async def trigger(self, name: str, caller: Caller, idempotency_key: str | None = None) -> Accepted:
        """Make a job now, even if the schedule is paused or busy. Its ticks stay as they are."""
        require_operator(caller)
        if (schedule := self._timetable.find(name)).dormant:
            raise InvalidState(f"{name} is dormant: only a run of {schedule.after} can start it.")
        asker = caller.principal.id if caller.principal else ""
        key = None if idempotency_key is None else key_digest(schedule.principal, "trigger", asker, idempotency_key)
        return await self._commit(schedule, self._job(schedule, schedule.input, key))

    async def activate(self, name: str, input: object, by: UUID) -> Accepted | None:
        """None if the dependent is paused. A retry of the parent that gives the same input gets the same job."""
        schedule, parent = self._timetable.get(name), await self._admission.store.lookup.by_id(by)
        own_run = parent.row.principal if parent and parent.row.origin == Origin.SCHEDULE else None
        if not (schedule and schedule.dormant and own_run == self._parent_principal(schedule)):
            raise ValueError(f"{name!r} is not a dormant dependent of the schedule that this run belongs to.")
        if (await self._marks.standings())[name].paused:
            return None
        input = schedule.input if input is None else input
        key = key_digest(schedule.principal, "activate", str(by), as_json(input).hex())
        return await self._commit(schedule, self._job(schedule, input, key))

    async def _tick(self, schedule: Schedule, standing: AnyRow, new_mark: float) -> None:
        """The job comes first and the mark second, so a crash between them loses no tick."""
        key = key_digest(schedule.principal, "tick", schedule.rule, repr(standing.mark))
        ticks, outcome = self._admission.metrics.schedule_ticks, None
        if _is_busy(standing):
            outcome = "skipped" if standing.idempotency_key != key else None
        else:
            try:
                job = self._job(schedule, schedule.input, key)
                job = job._replace(scheduled_at=new_mark) if schedule.timing else job
            except InvalidInput as error:
                log.error("The input of the schedule %s no longer fits its train: %s", schedule.name, error.detail)
                outcome = "failed"
            else:
                ticks[schedule.name, "fired"] += (await self._commit(schedule, job)).id == job.id
        if await self._marks.advance(schedule.name, standing.mark, new_mark) and outcome:
            ticks[schedule.name, outcome] += 1

    def _job(self, schedule: Schedule, input: object, key: bytes | None) -> NewJob:
        train = self._admission.catalog.find(schedule.train)
        _, stored = train.accept(input, sys.maxsize)
        return NewJob(
            new_job_id(), train.name, stored, schedule.principal, None, idempotency_key=key, origin=Origin.SCHEDULE
        )

    async def _commit(self, schedule: Schedule, job: NewJob) -> Accepted:
        store = self._admission.store
        while await store.intake.add(job) is None:
            # Inputs are not compared: in a rolling deploy, two replicas may declare different ones.
            if job.idempotency_key and (earlier := await store.lookup.by_key(job.idempotency_key)):
                return Accepted(earlier.id, state_of(earlier))
        await self._marks.note_run(schedule.name)
        return Accepted(job.id, State.QUEUED)

    def _parent_principal(self, schedule: Schedule) -> str | None:
        return self._timetable[schedule.after].principal if schedule.after else None

    def _info(self, schedule: Schedule, standing: AnyRow) -> ScheduleInfo:
        timing = schedule.timing
        return ScheduleInfo(
            name=schedule.name,
            train=self._admission.catalog.name_of(schedule.train),
            cron=timing.text if isinstance(timing, Cron) else None,
            every=timing.seconds if isinstance(timing, Every) else None,
            after=schedule.after,
            tz=timing.zone.key if isinstance(timing, Cron) else None,
            dormant=schedule.dormant,
            paused=standing.paused,
            next_run_at=to_datetime(timing.next_after(standing.mark)) if timing and not standing.paused else None,
            last_run_at=standing.last_run_at and to_datetime(standing.last_run_at),
            last_job_id=standing.id and UUID(int=standing.id.int),
            last_state=standing.id and state_of(standing),
        )


def _is_busy(standing: AnyRow) -> bool:
    return standing.id is not None and standing.state is None
