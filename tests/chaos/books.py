"""What the database says once the run is over."""

import json
from typing import NamedTuple

from sqlalchemy import func, select

from shunter.store.tables import attempts, endings, jobs, outcomes, queue, reservations
from tests.chaos.trains import HookRow, app


class Job(NamedTuple):
    id: str
    key: str
    train: str
    state: str | None  # None until it has ended
    attempt: int = 1
    output: int | None = None
    error: str | None = None
    lost: frozenset[int] = frozenset()  # the attempts that were taken from their workers


class Books(NamedTuple):
    jobs: list[Job]
    hook_rows: list[str]  # the job that each names
    leftovers: dict[str, int]


async def leftovers(database):
    """The rows of the tables that are empty when all work is done."""
    counts = {}
    for table in (queue, endings, reservations):
        [(counts[table.name],)] = await database.read(select(func.count()).select_from(table))
    return {name: count for name, count in counts.items() if count}


async def read_books(database):
    lost = {}
    for seq, attempt in await database.read(select(*attempts.c["seq", "attempt"]).where(attempts.c.action == "lost")):
        lost.setdefault(seq, set()).add(attempt)
    columns = (*jobs.c["seq", "id", "train", "input"], *outcomes.c["state", "attempt", "output", "error_code"])
    rows = await database.read(select(*columns).outerjoin_from(jobs, outcomes, jobs.c.seq == outcomes.c.seq))
    hook_rows = [job for (job,) in await database.read(select(HookRow.job))]
    return Books([_job(row, lost.get(row.seq, ())) for row in rows], hook_rows, await leftovers(database))


def _job(row, lost):
    key, output = app.trains[row.train].input.load(row.input).key, row.output and json.loads(row.output)
    if row.error_code == "worker_lost":  # also on a job that was being cancelled when its worker was lost
        lost = {*lost, row.attempt}
    return Job(str(row.id), key, row.train, row.state, row.attempt or 0, output, row.error_code, frozenset(lost))
