"""How deep the queue is. Counting takes time, so a count is reused in proportion to what it cost."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from prometheus_client import Metric

from shunter.core.background import BackgroundTasks
from shunter.core.metrics import gauge
from shunter.errors import Unavailable
from shunter.store.counts import TrainCount, count_dead_letters, count_due, count_not_due
from shunter.store.store import Store

_CHEAP = 0.05  # seconds; a count that takes less is made afresh for every reader
_REUSE_PER_SECOND_OF_WORK = 50
_REPORTING_SECONDS = 90

Counts = dict[str, TrainCount]


class _ReusedCount:
    def __init__(self, count: Callable[[bool], Awaitable[Counts]], background: BackgroundTasks) -> None:
        self._count = count
        self._background = background
        self._latest: Counts | None = None
        self._counting: asyncio.Task[Counts] | None = None
        self._cost = 0.0
        self.counted_at = 0.0

    async def get(self) -> Counts:
        """Exact while counting is cheap. Otherwise the last count, while a new one is made if it is due."""
        cheap = self._latest is None or self._cost < _CHEAP
        due = cheap or time.monotonic() - self.counted_at > _REUSE_PER_SECOND_OF_WORK * self._cost
        if due and (self._counting is None or self._counting.done()):
            self._counting = self._background.start(self._renew())
        assert self._counting
        return await asyncio.shield(self._counting) if cheap or self._latest is None else self._latest

    async def _renew(self) -> Counts:
        started = time.monotonic()
        self._latest = counts = await self._count(self._cost >= _CHEAP)
        self.counted_at = time.monotonic()
        self._cost = self.counted_at - started
        return counts


class QueueCounter:
    def __init__(self, store: Store, trains: Iterable[str], background: BackgroundTasks) -> None:
        self._store = store
        self._trains = trains
        # Counted apart, so that a million jobs that wait for next week do not make the figures for due jobs stale.
        self._due, self._not_due, self._dead_letters = (
            _ReusedCount(partial(count, store.database), background)
            for count in (count_due, count_not_due, count_dead_letters)
        )
        self._report: list[Metric] = []
        self._reports_until = 0.0

    @property
    def age(self) -> float:
        """Seconds since the oldest part of the latest count was made."""
        return time.monotonic() - min(part.counted_at for part in (self._due, self._not_due, self._dead_letters))

    async def counts(self) -> Counts:
        """For the app's trains, and any other that has jobs."""
        not_due, dead_letters, due = await self._not_due.get(), await self._dead_letters.get(), await self._due.get()
        counts, none = Counts(), TrainCount()
        for name in sorted({*self._trains, *due, *not_due, *dead_letters}):
            depth = due.get(name, none).depth.copy()
            depth.update(not_due.get(name, none).depth)
            dead = dead_letters.get(name, none).dead_letters
            counts[name] = replace(due.get(name, none), depth=depth, dead_letters=dead)
        return counts

    async def prepare_report(self) -> None:
        """Call before a scrape. Only one of the replicas that are scraped reports, so that a sum is right."""
        try:
            if not await self._store.assignments.take("census", _REPORTING_SECONDS):
                self._report = []
                return
            counts, paused = await self.counts(), await self._store.lookup.paused_trains()
            members = await self._store.members.all()
        except Unavailable:
            self._report = []
            return
        workers = Counter(train for member in members for train in json.loads(member.trains))
        depths = {(name, state): n for name, count in counts.items() for state, n in count.depth.items()}
        per_train = (
            ("shunter_queue_oldest_age_seconds", "Longest wait of a due job.", lambda name: counts[name].oldest_age),
            ("shunter_dead_letters", "Failed jobs that await a decision.", lambda name: counts[name].dead_letters),
            ("shunter_workers", "Live workers that know the train.", lambda name: workers[name]),
            ("shunter_train_paused", "Whether the train is paused.", lambda name: name in paused),
            ("shunter_slots_wanted", "Jobs that run or lack only a slot.", lambda name: counts[name].slots_wanted),
        )
        self._report = [
            gauge("shunter_queue_depth", "Jobs that have not ended.", ("train", "state"), depths),
            *(gauge(name, help, ("train",), {(t,): read(t) for t in counts}) for name, help, read in per_train),
        ]
        self._reports_until = time.monotonic() + _REPORTING_SECONDS

    def gauges(self) -> Iterator[Metric]:
        if time.monotonic() < self._reports_until:
            yield from self._report
