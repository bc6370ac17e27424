"""Deletes jobs that are past their retention."""

from sqlalchemy import delete, exists, select

from shunter.core.jobs import State
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.tables import attempts, endings, jobs, junctions, outcomes, progress, queue, trains


async def prune(database: Database, state: State, period: float, most: int) -> int:
    """Gives how many went. None does while a 0.1.0 process runs, which migration 0002 sees to."""
    # Not EXISTS, for which Postgres would hash the whole queue.
    held = select(queue.c.seq).where(queue.c.seq == outcomes.c.seq).scalar_subquery().is_not(None)
    owed = exists().where(endings.c.seq == outcomes.c.seq, endings.c.train == trains.c.name, trains.c.has_on_end)
    is_expired = (outcomes.c.state == state) & (outcomes.c.closed_at < select(NOW - period).scalar_subquery())
    expired = select(outcomes.c.seq).where(is_expired, ~(held | owed)).order_by(outcomes.c.closed_at).limit(most)
    if not (seqs := [row.seq for row in await database.read_by_index(expired)]):
        return 0
    async with database.transaction() as link:
        deleting = delete(outcomes).where(database.among(outcomes.c.seq, seqs)).returning(outcomes.c.seq)
        deleted = (await link.sql.scalars(deleting)).all()
        for table in (attempts, junctions, progress, endings, jobs) if deleted else ():
            await link.sql.execute(delete(table).where(database.among(table.c.seq, deleted)))
    return len(deleted)
