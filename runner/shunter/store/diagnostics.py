"""What an operator needs to tell why work is not moving. Nothing here grows with the backlog or the history."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select

from shunter.store.database import Database
from shunter.store.fragments import lanes
from shunter.store.lookup import WITH_STATE, AnyRow
from shunter.store.qualifying import QualifiedText
from shunter.store.records import Stage
from shunter.store.tables import jobs, outcomes, progress, queue, trains, workers

MOST_COUNTED_AHEAD = 10_000
_ERROR_SHOWN = 200

_SUMMARIES = (
    select(
        *jobs.c["seq", "id", "train", "subject_key", "created_at"],
        *queue.c["stage", "due_at", "cancel_requested"],
        *outcomes.c["state", "finished_at", "closed_at", "requeued_as", "error_code", "error_type"],
        *progress.c["done", "total"],
        *(func.coalesce(outcomes.c[name], queue.c[name]).label(name) for name in ("attempt", "started_at")),
        func.substr(func.coalesce(outcomes.c.error_text, outcomes.c.error_message), 1, _ERROR_SHOWN).label("error"),
    )
    .select_from(WITH_STATE.outerjoin(progress, progress.c.seq == jobs.c.seq))
    .where(jobs.c.seq.in_(bindparam("seqs", expanding=True)))
)
_LANES = QualifiedText(lanes(f"{Stage.READY:d}", "shunter_now()"))
_held = select(func.count()).where(queue.c.stage == Stage.HELD.value, queue.c.train == trains.c.name)
_TRAINS = select(trains, _held.scalar_subquery().label("held"))
_WORKERS = select(*workers.c["id", "trains", "slots", "started_at"]).order_by(workers.c.id)
_BUSY = select(queue.c.worker, func.count()).where(queue.c.stage == Stage.RUNNING.value).group_by(queue.c.worker)


@dataclass
class Process:
    name: str  # its host and process id
    trains: list[str]  # none, if it only serves the API
    slots: int
    busy: int
    started_at: float


@dataclass
class TrainStatus:
    """What decides whether a train's due jobs start."""

    paused: bool
    concurrency: int | None
    rate: tuple[int, float] | None
    at_concurrency: bool
    at_rate: bool
    held_subjects: int
    workers: list[Process]
    is_alias: bool

    @property
    def workers_are_full(self) -> bool:
        return bool(self.workers) and all(worker.busy >= worker.slots for worker in self.workers)


class Diagnostics:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def summaries(self, seqs: Sequence[int]) -> list[AnyRow]:
        """Enough of each job for a line in a list: no input, output or history."""
        found = {row.seq: row for row in await self._database.read_by_index(_SUMMARIES, {"seqs": seqs})}
        return [found[seq] for seq in seqs if seq in found]

    async def processes(self) -> list[Process]:
        busy = {row.worker: row[1] for row in await self._database.read_by_index(_BUSY)}
        return [
            Process(row.id.rpartition(":")[0], json.loads(row.trains), row.slots, busy.get(row.id, 0), row.started_at)
            for row in await self._database.read(_WORKERS)
        ]

    async def train_statuses(self, processes: Sequence[Process]) -> dict[str, TrainStatus]:
        """Of every train that any process has declared, and of their aliases."""
        rooms = await self._database.read_by_index(_LANES)
        at_concurrency = {row.name for row in rooms if row.concurrency_room is not None and row.concurrency_room <= 0}
        at_rate = {row.name for row in rooms if row.rate_room is not None and row.rate_room <= 0}
        rows, held = await self._database.read_by_index(_TRAINS), Counter[str]()
        for row in rows:
            held[row.renamed_to or row.name] += row.held
        return {
            row.name: TrainStatus(
                row.paused,
                row.max_running,
                row.rate_count and (row.rate_count, row.rate_seconds),
                row.name in at_concurrency,
                row.name in at_rate,
                held[row.name],
                [process for process in processes if row.name in process.trains],
                row.renamed_to is not None,
            )
            for row in rows
        }

    async def ahead_of(self, seq: int, train: str) -> int:
        """How many ready jobs of its train start before a job, counted up to `MOST_COUNTED_AHEAD`."""
        own = queue.alias("own")
        rank = select(own.c.rank).where(own.c.seq == seq).scalar_subquery()
        ahead = select(queue.c.rank).where(
            queue.c.stage == Stage.READY.value, queue.c.train == train, queue.c.rank < rank
        )
        counting = select(func.count()).select_from(ahead.limit(MOST_COUNTED_AHEAD).subquery())
        return int((await self._database.read_by_index(counting))[0][0])
