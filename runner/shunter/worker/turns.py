"""The order in which a worker's trains get its free slots."""

import time
from collections import Counter
from collections.abc import Sequence

from shunter.store.records import Claimed

_REST = 1.0


class TrainTurns:
    def __init__(self, names: Sequence[str]) -> None:
        self._order = list(names)
        self._resting_until: dict[str, float] = {}

    def current(self) -> Sequence[str]:
        if not self._resting_until:
            return self._order
        self._resting_until = {name: at for name, at in self._resting_until.items() if at > time.monotonic()}
        return [name for name in self._order if name not in self._resting_until]

    def note(self, claimed: Sequence[Claimed]) -> None:
        """The trains that got the most go to the back."""
        if claimed and len(self._order) > 1:
            served = Counter([job.train for job in claimed])
            self._order = sorted(self._order, key=served.__getitem__)

    def rest(self, name: str) -> None:
        """Skip a train for a moment, so that an outage of its runner does not churn through its whole backlog."""
        self._resting_until[name] = time.monotonic() + _REST
