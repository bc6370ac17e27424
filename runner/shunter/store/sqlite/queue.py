"""Runs the hot statements inside the one writer's transaction."""

from collections.abc import Sequence

from shunter.store.pool import Pool, PooledConnection
from shunter.store.queue import Queue
from shunter.store.records import Demand, Exchange, NewJob, Verdict
from shunter.store.sqlite.claim import claim
from shunter.store.sqlite.insert import insert, reserve_seqs
from shunter.store.sqlite.settle import settle
from shunter.store.sqlite.tenant_turns import Turns


class SqliteQueue(Queue):
    def __init__(self, writer: Pool) -> None:
        self._writer = writer
        self._turns: Turns = {}

    async def reserve_seqs(self, count: int) -> Sequence[int]:
        async with self._writer.borrow(transaction=True) as link:
            return await reserve_seqs(link.driver, count)

    async def insert(self, link: PooledConnection, batch: Sequence[NewJob]) -> Sequence[int | None]:
        return await insert(link.driver, batch)

    async def exchange(self, verdicts: Sequence[Verdict], demand: Demand | None) -> Exchange:
        async with self._writer.borrow(transaction=True) as link:
            arrived = await insert(link.driver, demand.arrivals) if demand and demand.arrivals else ()
            stale, overruled = await settle(link.driver, verdicts) if verdicts else ((), ())
            claimed, due_in = await claim(link.driver, demand, self._turns) if demand and demand.slots else ((), None)
        return Exchange(stale, overruled, claimed, due_in, arrived)

    async def settle_in(self, link: PooledConnection, verdicts: Sequence[Verdict]) -> Exchange:
        return Exchange(*await settle(link.driver, verdicts), (), None)
