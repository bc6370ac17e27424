"""The attempts that have ended and whose verdicts are not stored yet."""

from collections import deque
from collections.abc import Iterator, Sequence

from shunter.errors import Unavailable
from shunter.worker.attempt import Attempt

_LARGEST_BATCH_BYTES = 8 * 1024 * 1024


class UnstoredVerdicts:
    def __init__(self) -> None:
        self.waiting: deque[Attempt] = deque()
        self._under_way: dict[int, tuple[list[Attempt], int]] = {}  # each batch, and how many queued jobs it has

    @property
    def queued_under_way(self) -> int:
        return sum(queued for _, queued in self._under_way.values())

    def __bool__(self) -> bool:
        return bool(self.waiting or self._under_way)

    def __iter__(self) -> Iterator[Attempt]:
        yield from self.waiting
        for batch, _ in self._under_way.values():
            yield from batch

    def take(self) -> list[Attempt]:
        """The next batch. Hand it to `stored` or to `keep` afterwards."""
        batch, waiting, size, direct = [], self.waiting, 0, 0
        while waiting and size < _LARGEST_BATCH_BYTES:
            batch.append(attempt := waiting.popleft())
            size += 1000 + len(attempt.verdict.output or attempt.verdict.error_traceback or "")
            direct += attempt.direct
        if batch:
            self._under_way[id(batch)] = batch, len(batch) - direct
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
        return self._under_way.pop(id(batch))[1] if batch else 0
