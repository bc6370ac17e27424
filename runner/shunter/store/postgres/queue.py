"""Calls the routines in `sql/`."""

from collections.abc import Callable, Sequence

from shunter.store.pool import Link, Pool
from shunter.store.postgres import routines
from shunter.store.queue import Queue
from shunter.store.records import Claimed, Demand, Exchange, NewJob, Verdict


class PostgresQueue(Queue):
    def __init__(self, hot: Pool, general: Pool, schema: Callable[[], str]) -> None:
        """`schema` gives the schema's name, which is known once a connection has been made."""
        self._hot = hot
        self._general = general
        self._schema = schema

    async def reserve_seqs(self, count: int) -> Sequence[int]:
        async with self._hot.borrow() as link:
            seqs: list[int] = await link.driver.fetchval(
                "SELECT array_agg(nextval($1::text::regclass)) FROM generate_series(1, $2)",
                f"{self._quoted_schema}.shunter_jobs_seq_seq",
                count,
            )
        return seqs

    async def insert(self, link: Link, batch: Sequence[NewJob]) -> Sequence[int | None]:
        seqs: list[int | None] = await link.driver.fetchval(f"SELECT {self.routine('insert_jobs')}($1)", batch)
        return seqs

    async def exchange(self, verdicts: Sequence[Verdict], demand: Demand | None) -> Exchange:
        async with self._hot.borrow() as link:
            stale, overruled, claimed, due_in, arrived = await link.driver.fetchrow(
                f"CALL {self.routine('exchange')}($1, $2, $3, $4, $5, $6, NULL, NULL, NULL, NULL, NULL)",
                verdicts,
                *(demand or (None, None, 0, False, ())),
            )
        jobs = [tuple.__new__(Claimed, job) for job in claimed or ()]
        return Exchange(stale or (), overruled or (), jobs, due_in, arrived or ())

    async def vacuum(self) -> None:
        async with self._general.borrow(unhurried=True) as link:
            options = "SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF"
            await link.driver.execute(f"VACUUM ({options}) {self._quoted_schema}.shunter_queue")

    async def enter_schema(self, link: Link, *, create: bool = False) -> None:
        # IF NOT EXISTS would need the right to create schemas even where this one exists.
        if create and await link.driver.fetchval("SELECT to_regnamespace($1) IS NULL", self._quoted_schema):
            await link.driver.execute(f"CREATE SCHEMA {self._quoted_schema}")
        await link.driver.execute(f"SET LOCAL search_path = {self._quoted_schema}")

    async def is_installed(self, link: Link) -> bool:
        return bool(await link.driver.fetchval("SELECT to_regproc($1) IS NOT NULL", routines.versioned("exchange")))

    async def install(self, link: Link) -> None:
        await link.driver.execute(routines.source(self._quoted_schema))

    def routine(self, name: str) -> str:
        return f"{self._quoted_schema}.{routines.versioned(name)}"

    @property
    def _quoted_schema(self) -> str:
        return '"' + self._schema().replace('"', '""') + '"'
