"""What a run records as it goes: its junctions and its progress. Only the current attempt may write."""

import asyncio
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import select

from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.records import Stage
from shunter.store.tables import jobs, junctions, progress, queue


class Fence(NamedTuple):
    """One attempt. It has the job's id because a database that lost its last commits may give a `seq` out again."""

    seq: int
    id: UUID
    attempt: int


class JunctionEntry(NamedTuple):
    """A junction's start, which has the digest of its arguments, or its end, which has a result or an error."""

    fence: Fence
    name: str
    occurrence: int
    digest: bytes | None = None
    result: bytes | None = None
    error_message: str | None = None
    error_text: str | None = None


class ProgressEntry(NamedTuple):
    fence: Fence
    done: int
    total: int | None


class EarlierJunction(NamedTuple):
    name: str
    occurrence: int
    digest: bytes | None
    result: bytes | None


Entry = JunctionEntry | ProgressEntry


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries = Batcher(self._write, lambda entry: len(getattr(entry, "result", None) or b""))
        junction, report = database.upsert(junctions), database.upsert(progress)
        ending = {name: junction.excluded[name] for name in ("finished_at", "result", "error_message", "error_text")}
        self._write_junction = junction.on_conflict_do_update(index_elements=junctions.primary_key, set_=ending)
        self._write_progress = report.on_conflict_do_update(
            index_elements=progress.primary_key, set_={"done": report.excluded.done, "total": report.excluded.total}
        )

    def record(self, entry: Entry) -> asyncio.Future[bool | None]:
        """Gives whether the job's cancellation has been asked for, or None if the attempt is not current."""
        return self._entries.submit(entry)

    async def earlier(self, fence: Fence) -> list[EarlierJunction]:
        """The junctions of the job's earlier attempts. Those that ended come first, in the order in which they did."""
        statement = (
            select(*junctions.c[EarlierJunction._fields])
            .join(jobs, jobs.c.seq == junctions.c.seq)
            .where(jobs.c.seq == fence.seq, jobs.c.id == fence.id, junctions.c.attempt < fence.attempt)
            .order_by(junctions.c.finished_at.nulls_last(), junctions.c.attempt)
        )
        return [EarlierJunction(*row) for row in await self._database.read(statement)]

    async def _write(self, entries: list[Entry]) -> list[bool | None]:
        running = select(*queue.c["seq", "id", "attempt", "cancel_requested"], NOW.label("now")).where(
            self._database.among(queue.c.seq, {entry.fence.seq for entry in entries}),
            queue.c.stage + 0 == Stage.RUNNING,
        )
        async with self._database.transaction() as link:
            current = {Fence(row.seq, row.id, row.attempt): row for row in await link.sql.execute(running)}
            junction_rows, progress_rows = [], []
            for entry in entries:
                if (job := current.get(entry.fence)) is None:
                    continue
                if isinstance(entry, ProgressEntry):
                    progress_rows.append({"seq": job.seq, "done": entry.done, "total": entry.total})
                elif (ended := entry.result is not None or entry.error_message is not None) or not job.cancel_requested:
                    row: dict[str, Any] = entry._asdict()
                    del row["fence"]
                    times = {"started_at": job.now, "finished_at": job.now if ended else None}
                    junction_rows.append(row | times | {"seq": job.seq, "attempt": job.attempt})
            if junction_rows:
                await link.sql.execute(self._write_junction, junction_rows)
            if progress_rows:
                await link.sql.execute(self._write_progress, progress_rows)
        return [current[entry.fence].cancel_requested if entry.fence in current else None for entry in entries]
