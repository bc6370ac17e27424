import time

from shunter.jobs import State
from shunter.settings import Settings
from shunter.store import Store
from shunter.store.pruning import prune

_BATCH = 1000
_WADING_WORTH_A_TIDY = 2_000_000  # dead index entries that claims have passed, which by then cost as much
_REST_PER_SECOND_OF_TIDYING = 20  # its cost grows with the backlog, not with the dead rows


class Pruner:
    """Removes jobs that are past their retention, a small batch at a time, resting as long as it works."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._database = store.database
        self._batch = _BATCH
        self._periods = {
            State.SUCCEEDED: settings.keep_succeeded,
            State.CANCELLED: settings.keep_cancelled,
            State.FAILED: settings.keep_failed,
        }

    async def step(self) -> float | None:
        started, batch = time.monotonic(), self._batch
        self._batch = max(batch // 4, 1)  # if this fails, it may be that large jobs took too long to delete
        pruned = [await prune(self._database, state, period, batch) for state, period in self._periods.items()]
        self._batch = min(2 * batch, _BATCH)
        return time.monotonic() - started if batch in pruned else None


class QueueTidier:
    """Autovacuum comes by once a minute at best. Till then, every claim would wade through dead rows."""

    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._lifecycle = store.lifecycle
        self._rest_until = 0.0

    async def step(self) -> None:
        started = time.monotonic()
        if self._lifecycle.dead_rows_passed >= _WADING_WORTH_A_TIDY and started >= self._rest_until:
            self._lifecycle.dead_rows = self._lifecycle.dead_rows_passed = 0
            await self._database.queue.vacuum()
            self._rest_until = started + _REST_PER_SECOND_OF_TIDYING * (time.monotonic() - started)
