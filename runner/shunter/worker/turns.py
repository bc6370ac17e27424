"""The trains that a worker takes, and the order in which they get its free slots."""

import time
from collections import Counter
from collections.abc import Sequence

from shunter.store.records import Claimed
from shunter.trains.catalog import Catalog

_REST = 1.0


class TrainTurns:
    def __init__(self, catalog: Catalog, names: Sequence[str]) -> None:
        self._catalog = catalog
        self._resting_until: dict[str, float] = {}
        self.take(names)

    def take(self, names: Sequence[str]) -> None:
        """From now on, these trains and no others."""
        self.names = names
        specs = [self._catalog[name] for name in names]
        self.models = {name: spec.input.fingerprint for spec in specs for name in spec.names}  # aliases too
        self._order = list(self.models)

    def in_turn(self) -> tuple[Sequence[str], Sequence[int]]:
        """The names to claim under, and the fingerprint of each one's input model."""
        names = self._order
        if self._resting_until:
            self._resting_until = {name: at for name, at in self._resting_until.items() if at > time.monotonic()}
            names = [name for name in names if name not in self._resting_until]
        return names, [self.models[name] for name in names]

    def note(self, claimed: Sequence[Claimed]) -> None:
        """The trains that got the most go to the back."""
        if claimed and len(self._order) > 1:
            served = Counter([job.train for job in claimed])
            self._order = sorted(self._order, key=served.__getitem__)

    def rest(self, name: str) -> None:
        """Skip a train for a moment, so that an outage of its runner does not churn through its whole backlog."""
        self._resting_until[name] = time.monotonic() + _REST
