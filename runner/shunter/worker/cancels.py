"""Stops this worker's running jobs whose cancellation has been asked for, in any process."""

from shunter.errors import Unavailable
from shunter.execution.run import Stop
from shunter.store.notifier import CANCEL
from shunter.store.store import Store
from shunter.worker.attempt import Attempt
from shunter.worker.reconciler import Reconciler

POLL_INTERVAL = 0.4


class CancelWatcher:
    def __init__(self, worker: str, store: Store, running: set[Attempt], reconciler: Reconciler) -> None:
        self.wakeup = store.notifier.subscribe(CANCEL)
        self._worker = worker
        self._lifecycle = store.lifecycle
        self._running = running
        self._reconciler = reconciler

    async def step(self) -> None:
        if not self._running:
            return
        try:
            requested = await self._lifecycle.cancel_requests(self._worker)
        except Unavailable:
            self._reconciler.request()  # a worker whose slots are full makes no other call that would notice
            raise
        for attempt in self._running if requested else ():
            if attempt.job.id in requested:
                attempt.stop(Stop.CANCEL)
