import time

from shunter.core.jobs import State
from shunter.core.settings import Settings
from shunter.store.pruning import prune
from shunter.store.store import Store

_BATCH = 1000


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
