"""Claims for a worker that has process trains."""

from collections.abc import Collection, Sequence

from shunter.store import Store
from shunter.store.records import SUSPECT_AFTER_LOSSES, Demand, Exchange, Verdict
from shunter.worker.attempt import Attempt


class PooledClaims:
    """Takes no more process jobs than there are free processes.

    The rest stay in the queue, where another worker can take them, and leave this one's slots to other trains.
    """

    def __init__(self, store: Store, trains: Collection[str], processes: int, running: set[Attempt]) -> None:
        self._store = store
        self._trains = frozenset(trains)
        self.processes = processes
        self._running = running

    @property
    def busy(self) -> int:
        """Direct runs that wait for a process count too. May be read from any thread."""
        return sum(attempt.train.name in self._trains for attempt in self._running.copy())

    async def exchange(self, verdicts: Sequence[Verdict], demand: Demand) -> Exchange:
        exchange = self._store.lifecycle.exchange
        pooled = [train for train in demand.trains if train in self._trains]
        others = [train for train in demand.trains if train not in self._trains]
        free = max(self.processes - self.busy, 0)
        if not pooled or free >= demand.slots:
            return await exchange(verdicts, demand)
        if not others:
            return await exchange(verdicts, demand._replace(slots=free))
        if not free:
            return await exchange(verdicts, demand._replace(trains=others))

        first = await exchange(verdicts, demand._replace(trains=pooled, slots=free))
        takes_suspect = demand.takes_suspect and all(job.losses < SUSPECT_AFTER_LOSSES for job in first.claimed)
        slots = demand.slots - len(first.claimed)
        second = await exchange((), demand._replace(trains=others, slots=slots, takes_suspect=takes_suspect))
        due_in = min((due for due in (first.due_in, second.due_in) if due is not None), default=None)
        return first._replace(claimed=[*first.claimed, *second.claimed], due_in=due_in)
