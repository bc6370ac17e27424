"""What the database says. It is read with plain SQL, so that no fault in Shunter's own reading can hide another."""

import re
from collections import defaultdict
from contextlib import asynccontextmanager
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

# A stored value has its JSON inside an envelope.
_KEY = re.compile(rb'"key":\s*"([^"]+)"')
_OUTPUT = re.compile(rb'\["([-0-9a-f]{36})",(\d+)\]')
_JUNCTION_RESULT = re.compile(rb'"([-0-9a-f]{36}) ')
_JOBS = """
    SELECT seq, id, shunter_jobs.train, input, state, attempt, output, error_code, tenant, started_at, cancel_reason,
        superseded_by
    FROM shunter_jobs LEFT JOIN shunter_outcomes USING (seq)"""


class Job(NamedTuple):
    id: str
    key: str
    train: str
    state: str | None  # None until it has ended
    attempt: int = 1
    output: int | None = None  # the attempt that made it
    error: str | None = None
    lost: frozenset[int] = frozenset()  # the attempts that were taken from their workers
    results_of: frozenset[str] = frozenset()  # the jobs that made its output and its junctions' results
    tenant: str | None = None
    claimed_at: float | None = None  # for its last attempt, by the database's clock
    cancel_reason: str | None = None
    superseded_by: str | None = None


class Books(NamedTuple):
    jobs: list[Job]
    hook_rows: list[str]  # the job that each names
    leftovers: dict[str, int]


async def leftovers(url):
    """The rows of the tables that are empty when all work is done."""
    async with _reading(url) as read:
        tables = ("shunter_queue", "shunter_endings", "shunter_reservations", "shunter_flow_ends")
        counts = {table: (await read(f"SELECT count(*) FROM {table}")).scalar() for table in tables}
    return {table: count for table, count in counts.items() if count}


async def read_books(url):
    lost, makers = defaultdict(set), defaultdict(set)
    async with _reading(url) as read:
        for seq, attempt in await read("SELECT seq, attempt FROM shunter_attempts WHERE action = 'lost'"):
            lost[seq].add(attempt)
        for seq, result in await read("SELECT seq, result FROM shunter_junctions WHERE result IS NOT NULL"):
            makers[seq].add(_JUNCTION_RESULT.search(result)[1].decode())
        jobs = [_job(row, lost[row.seq], makers[row.seq]) for row in await read(_JOBS)]
        hook_rows = list((await read("SELECT job FROM chaos_hook_rows")).scalars())
    return Books(jobs, hook_rows, await leftovers(url))


@asynccontextmanager
async def _reading(url):
    engine = create_async_engine(
        url.replace("postgresql:", "postgresql+asyncpg:").replace("sqlite:", "sqlite+aiosqlite:")
    )
    try:
        async with engine.connect() as connection:
            yield lambda sql: connection.execute(text(sql))
    finally:
        await engine.dispose()


def _job(row, lost, makers):
    key, output = _KEY.search(row.input)[1].decode(), None
    if row.output:
        maker, attempt = _OUTPUT.search(row.output).groups()
        makers.add(maker.decode())
        output = int(attempt)
    if row.error_code == "worker_lost":  # also on a job that was being cancelled when its worker was lost
        lost.add(row.attempt)
    ending = row.state, row.attempt or 0, output, row.error_code
    more = row.tenant, row.started_at, row.cancel_reason, row.superseded_by and _id(row.superseded_by)
    return Job(_id(row.id), key, row.train, *ending, frozenset(lost), frozenset(makers), *more)


def _id(stored):
    return str(UUID(str(stored)))
