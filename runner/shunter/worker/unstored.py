"""The attempts that have ended and whose verdicts are not stored yet."""

from collections import deque
from collections.abc import Iterator, Sequence

from shunter.errors import Unavailable
from shunter.worker.attempt import Attempt

_LARGEST_BATCH_BYTES = 8 * 1024 * 1024


class UnstoredVerdicts:
    def __init__(self) -> None:
        self.waiting: deque[Attempt] = deque()
        self.under_way: list[list[Attempt]] = []
        self.queued_under_way = 0  # how many of those were claimed, rather than run directly

    def __bool__(self) -> bool:
        return bool(self.waiting or self.under_way)

    def __iter__(self) -> Iterator[Attempt]:
        for attempts in (self.waiting, *self.under_way):
            yield from attempts

    def take(self) -> list[Attempt]:
        """The next batch. Hand it to `stored` or to `keep` afterwards."""
        batch, size = [], 0
        while self.waiting and size < _LARGEST_BATCH_BYTES:
            batch.append(attempt := self.waiting.popleft())
            size += 1000 + len(attempt.verdict.output or attempt.verdict.error_traceback or "")
        if batch:
            self.under_way.append(batch)
            self.queued_under_way += sum(not attempt.direct for attempt in batch)
        return batch

    def stored(self, batch: list[Attempt], stale: Sequence[int]) -> int:
        """Answers the callers of direct runs. Gives how many of the batch were queued jobs."""
        queued = self._forget(batch)
        for attempt in batch if queued < len(batch) else ():
            if attempt.settlement and not attempt.settlement.done():
                attempt.settlement.set_result(None if attempt.job.seq in stale else attempt.verdict)
        return queued

    def keep(self, batch: list[Attempt], error: Exception) -> None:
        """Keep a batch for the next try, and tell the callers of direct runs of the outage."""
        self._forget(batch)
        self.waiting.extendleft(reversed(batch))
        for attempt in self.waiting:
            if attempt.settlement and not attempt.settlement.done():
                attempt.settlement.set_result(error if isinstance(error, Unavailable) else Unavailable())

    def _forget(self, batch: list[Attempt]) -> int:
        self.under_way = [other for other in self.under_way if other is not batch]
        self.queued_under_way -= (queued := sum(not attempt.direct for attempt in batch))
        return queued
