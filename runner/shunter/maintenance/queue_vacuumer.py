"""Vacuums the queue between autovacuum's visits, which are a minute apart at best. Claims pass over its dead rows."""

import time

from shunter.store.store import Store

_PASSED_WORTH_A_VACUUM = 2_000_000  # dead index entries that claims have passed over, which by then cost as much
_REST_PER_SECOND_OF_VACUUM = 20  # its cost grows with the backlog, not with the dead rows


class QueueVacuumer:
    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._lifecycle = store.lifecycle
        self._rest_until = 0.0

    async def step(self) -> None:
        started = time.monotonic()
        if self._lifecycle.dead_rows_passed >= _PASSED_WORTH_A_VACUUM and started >= self._rest_until:
            self._lifecycle.dead_rows = self._lifecycle.dead_rows_passed = 0
            await self._database.queue.vacuum()
            self._rest_until = started + _REST_PER_SECOND_OF_VACUUM * (time.monotonic() - started)
