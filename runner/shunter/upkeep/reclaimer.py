import logging

from shunter.metrics import Metrics
from shunter.store import Store
from shunter.store.leases import leases_of
from shunter.worker.lease import Lease
from shunter.worker.verdicts import judge_orphan

log = logging.getLogger("shunter.upkeep")

_SOON = 0.25


class Reclaimer:
    """Frees the jobs of workers whose lease has ended.

    The lease is ended first, and its jobs are then found by having none, so a pass may die at any point.
    """

    def __init__(self, store: Store, lease: Lease, metrics: Metrics) -> None:
        self._store = store
        self._lease = lease
        self._metrics = metrics

    async def step(self) -> float | None:
        if not self._lease.may_reclaim:
            return _SOON
        if expired := await leases_of(self._store.database).end_expired():
            log.warning("These workers were lost: %s.", ", ".join(expired))
            await self._store.cluster.tidy_after_the_departed()
        verdicts = [judge_orphan(job) for job in await self._store.lifecycle.orphans()]
        reclaimed = await self._store.lifecycle.settle(verdicts)
        for verdict in verdicts:
            self._metrics.attempts_lost[verdict.train,] += verdict.seq in reclaimed
        return 0 if verdicts else None
