"""How far each schedule has come. Its jobs are found by their principal."""

from typing import Any

from sqlalchemy import ColumnElement, Double, ScalarSelect, case, cast, func, select, update

from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.lookup import AnyRow
from shunter.store.tables import jobs, outcomes, queue, schedules


def _last_job(principal: ColumnElement[str]) -> ScalarSelect[Any]:
    own = jobs.alias("own")
    found = select(own.c.seq).where(own.c.principal == principal, own.c.parent_id.is_(None))
    return found.order_by(own.c.seq.desc()).limit(1).correlate(schedules).scalar_subquery()


def _last_success(principal: str, after: float) -> ScalarSelect[Any]:
    state = select(outcomes.c.state).where(outcomes.c.seq == jobs.c.seq).scalar_subquery()
    own = (jobs.c.principal == principal) & jobs.c.parent_id.is_(None) & (jobs.c.seq > int(after))
    return select(jobs.c.seq).where(own, state == "succeeded").order_by(jobs.c.seq.desc()).limit(1).scalar_subquery()


_STANDING = select(
    schedules,
    *jobs.c["id", "idempotency_key"],
    queue.c.stage,
    outcomes.c.state,
    NOW.label("now"),
).select_from(
    schedules.outerjoin(jobs, jobs.c.seq == _last_job("schedule:" + schedules.c.name))
    .outerjoin(queue, queue.c.seq == jobs.c.seq)
    .outerjoin(outcomes, outcomes.c.seq == jobs.c.seq)
)


class ScheduleMarks:
    """A schedule's mark is the time of the last tick it dealt with, or for a dependent, the parent's `seq`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def declare(self, name: str, rule: str, parent: str | None) -> None:
        """A schedule that is new, or whose rule has changed, starts from now. A pause is left as it is."""
        insert = self._database.upsert(schedules).values(name=name, rule=rule, paused=False, mark=_fresh_mark(parent))
        changes = {"rule": rule, "mark": insert.excluded.mark}
        changed = schedules.c.rule != rule
        await self._database.write(insert.on_conflict_do_update(index_elements=["name"], set_=changes, where=changed))

    async def standings(self) -> dict[str, AnyRow]:
        """Each with its last job, and the database's time."""
        return {row.name: row for row in await self._database.read(_STANDING)}

    async def newer_success(self, principal: str, mark: float) -> int | None:
        [(seq,)] = await self._database.read(select(_last_success(principal, mark)))
        return None if seq is None else int(seq)

    async def advance(self, name: str, old: float, new: float) -> bool:
        """False if another replica did."""
        moving = update(schedules).where(schedules.c.name == name, schedules.c.mark == old).values(mark=new)
        return bool(await self._database.write(moving.returning(schedules.c.name)))

    async def note_run(self, name: str) -> None:
        await self._database.write(update(schedules).where(schedules.c.name == name).values(last_run_at=NOW))

    async def set_paused(self, name: str, paused: bool, parent: str | None) -> None:
        """What came due during a pause is not made up for."""
        mark = case((schedules.c.paused, _fresh_mark(parent)), else_=schedules.c.mark)
        await self._database.write(update(schedules).where(schedules.c.name == name).values(paused=paused, mark=mark))


def _fresh_mark(parent: str | None) -> ColumnElement[Any]:
    return cast(func.coalesce(_last_success(parent, 0), 0), Double) if parent else NOW
