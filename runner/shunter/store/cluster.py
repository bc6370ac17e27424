"""What processes share besides jobs: who is alive, what each train's rules are, and who does which chore."""

import asyncio
import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from sqlalchemy import delete, exists, select, update

from shunter.store.batcher import Batcher
from shunter.store.bell import WORK, Bell
from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.leases import leases_of
from shunter.store.lookup import AnyRow
from shunter.store.tables import duties, endings, reservations, trains, workers


class TrainRules(NamedTuple):
    name: str
    max_running: int | None
    rate_count: int | None
    rate_seconds: float | None
    at_most_once: bool
    holds_on_failure: bool
    has_on_end: bool


class Member(NamedTuple):
    id: str
    trains: Sequence[str]
    slots: int
    lease: float


async def join(database: Database, member: Member) -> None:
    await leases_of(database).renew(member.id, first=True)
    row = member._asdict() | {"trains": json.dumps(member.trains), "started_at": NOW, "renewed_at": NOW}
    row["release"] = version("shunter")
    joining = database.upsert(workers).values(row)
    await database.write(joining.on_conflict_do_update(index_elements=["id"], set_={"renewed_at": NOW}))


class Cluster:
    def __init__(self, database: Database, bell: Bell, worker: str) -> None:
        self._database = database
        self._bell = bell
        self._worker = worker
        self._reservations = Batcher(self._reserve)
        self._releases = Batcher(self._release)

    async def declare(self, rules: Sequence[TrainRules]) -> None:
        """The process that started last decides a train's rules. A pause is left as it is."""
        if rules:
            insert = self._database.upsert(trains)
            changes = {name: insert.excluded[name] for name in TrainRules._fields[1:]}
            rows = [rule._asdict() | {"paused": False} for rule in sorted(rules)]
            await self._database.write(insert.on_conflict_do_update(index_elements=["name"], set_=changes), rows)

    async def set_paused(self, train: str, paused: bool) -> None:
        await self._database.write(update(trains).where(trains.c.name == train).values(paused=paused))
        self._bell.ring(WORK)

    async def members(self) -> Sequence[AnyRow]:
        return await self._database.read(select(workers).order_by(workers.c.id))

    async def leave(self) -> None:
        await self._database.write(delete(workers).where(workers.c.id == self._worker))
        await leases_of(self._database).end(self._worker)
        await self.tidy_after_the_departed()

    async def tidy_after_the_departed(self) -> None:
        """Give up what processes without a lease had taken, apart from their jobs."""
        for table in (reservations, duties, endings):
            departed = table.c.worker.is_not(None) & ~exists().where(workers.c.id == table.c.worker)
            tidying = update(table).values(worker=None) if table is endings else delete(table)
            await self._database.write(tidying.where(departed))

    async def take_duty(self, name: str, seconds: float) -> bool:
        """Whether this process is, for that long, the only one to do a chore."""
        taking = self._database.upsert(duties).values(name=name, worker=self._worker, expires_at=NOW + seconds)
        taking = taking.on_conflict_do_update(
            index_elements=["name"],
            set_={"worker": self._worker, "expires_at": NOW + seconds},
            where=(duties.c.worker == self._worker) | (duties.c.expires_at < NOW),
        )
        return bool(await self._database.write(taking.returning(duties.c.name)))

    def reserve(self, idempotency_key: bytes) -> asyncio.Future[bool]:
        return self._reservations.submit(idempotency_key)

    def release(self, idempotency_key: bytes) -> asyncio.Future[None]:
        return self._releases.submit(idempotency_key)

    async def _reserve(self, keys: list[bytes]) -> list[bool]:
        rows = [{"idempotency_key": key, "worker": self._worker} for key in sorted(keys)]
        reserving = self._database.upsert(reservations).on_conflict_do_update(
            index_elements=["idempotency_key"],
            set_={"worker": self._worker},
            where=reservations.c.worker == self._worker,
        )
        reserved = {
            key for (key,) in await self._database.write(reserving.returning(reservations.c.idempotency_key), rows)
        }
        return [key in reserved for key in keys]

    async def _release(self, keys: list[bytes]) -> list[None]:
        mine = self._database.among(reservations.c.idempotency_key, keys) & (reservations.c.worker == self._worker)
        await self._database.write(delete(reservations).where(mine))
        return [None] * len(keys)
