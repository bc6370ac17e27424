"""What a run records as it goes: its junctions and its progress. Only the current attempt may write."""

import asyncio
from typing import NamedTuple

from sqlalchemy import select

from shunter.store.batcher import Batcher
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.records import Stage
from shunter.store.tables import junctions, progress, queue


class JunctionEntry(NamedTuple):
    """A start, or with a result or an error, an end."""

    seq: int
    attempt: int
    name: str
    occurrence: int
    result: bytes | None = None
    error_message: str | None = None
    error_text: str | None = None


class ProgressEntry(NamedTuple):
    seq: int
    attempt: int
    done: int
    total: int | None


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

    async def finished_junctions(self, seq: int) -> dict[tuple[str, int], bytes]:
        finished = select(junctions).where(junctions.c.seq == seq, junctions.c.result.is_not(None))
        return {(row.name, row.occurrence): row.result for row in await self._database.read(finished)}

    async def _write(self, entries: list[Entry]) -> list[bool | None]:
        running = select(*queue.c["seq", "attempt", "cancel_requested"], NOW.label("now")).where(
            self._database.among(queue.c.seq, {entry.seq for entry in entries}), queue.c.stage + 0 == Stage.RUNNING
        )
        async with self._database.transaction() as link:
            current = {(row.seq, row.attempt): row for row in await link.sql.execute(running)}
            junction_rows, progress_rows = [], []
            for entry in entries:
                if (job := current.get(entry[:2])) is None:
                    continue
                if isinstance(entry, ProgressEntry):
                    progress_rows.append({"seq": entry.seq, "done": entry.done, "total": entry.total})
                elif (ended := entry.result is not None or entry.error_message is not None) or not job.cancel_requested:
                    times = {"started_at": job.now, "finished_at": job.now if ended else None}
                    junction_rows.append(entry._asdict() | times)
            if junction_rows:
                await link.sql.execute(self._write_junction, junction_rows)
            if progress_rows:
                await link.sql.execute(self._write_progress, progress_rows)
        return [current[entry[:2]].cancel_requested if entry[:2] in current else None for entry in entries]
