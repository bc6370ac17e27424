"""For the test sandbox: lets delayed work run now, by moving its times back."""

from collections.abc import Sequence

from sqlalchemy import func, select, update

from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.records import Stage
from shunter.store.tables import endings, queue, starts, trains


async def skip_to_next_work(database: Database, known_trains: Sequence[str]) -> bool:
    """Skip to the next moment at which something can run. False if there is none."""
    named = trains.alias("named")
    same_train = func.coalesce(named.c.renamed_to, named.c.name) == func.coalesce(trains.c.renamed_to, trains.c.name)
    waiting = select(queue.c.seq).where(queue.c.train == named.c.name, same_train, queue.c.stage == Stage.READY)
    next_moments = (
        select(func.min(queue.c.due_at) - NOW).where(queue.c.stage == Stage.FUTURE),
        select(func.min(endings.c.due_at) - NOW).where(endings.c.train.in_(known_trains)),
        select(func.min(starts.c.at + trains.c.rate_seconds) - NOW).where(
            starts.c.train == trains.c.name,
            starts.c.at + trains.c.rate_seconds > NOW,
            ~trains.c.paused,
            waiting.exists(),
        ),
    )
    gaps = [gap for moment in next_moments if (gap := (await database.read(moment))[0][0]) is not None]
    if not gaps:
        runnable = select(queue.c.seq).where(
            queue.c.stage.in_((Stage.READY, Stage.RUNNING)), queue.c.train == trains.c.name, ~trains.c.paused
        )
        return bool(await database.read(runnable.where(trains.c.name.in_(known_trains)).limit(1)))
    if (gap := min(gaps)) > 0:
        await database.write(update(queue).where(queue.c.stage == Stage.FUTURE).values(due_at=queue.c.due_at - gap))
        await database.write(update(endings).values(due_at=endings.c.due_at - gap))
        await database.write(update(starts).values(at=starts.c.at - gap))
    return True
