"""Finds the due schedules among those that callers have put. Every process does, for the trains that it has."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from shunter.admission.enqueue import Admission
from shunter.core.background import BackgroundTasks, Shutdown, despite_outages
from shunter.schedules.ticks import Ticks
from shunter.store.caller_schedules import SCHEDULES_CHANGED
from shunter.store.schedule_ticks import DueSchedule, Handled, TrainSchedules
from shunter.store.store import Store
from shunter.trains.spec import TrainSpec

# For each train. Ticks with a hook go one by one, so that a slow hook holds up no other schedule.
_HOOKS_AT_ONCE = 32
_BATCHES_AT_ONCE, _BATCH = 2, 1000
_TAKEN_BY_OTHERS_PAUSE = 0.05


class Ticker:
    def __init__(self, admission: Admission, store: Store, background: BackgroundTasks, shutdown: Shutdown) -> None:
        self._admission = admission
        self._stored = store.schedule_ticks
        self._background = background
        self._shutdown = shutdown
        self._tasks = Counter[str]()  # by train
        self._under_way: set[tuple[int, int]] = set()  # each schedule's `seq` and tick
        self.clock_runs = True  # a test's sandbox stops it
        self.wakeup = store.notifier.subscribe(SCHEDULES_CHANGED)

    async def step(self) -> float | None:
        """Starts on the ticks that are due, and gives the time until the next one."""
        if self._shutdown.begun or not self.clock_runs:
            return None
        now, clock_was_set_back, trains = await self._stored.outlook()
        if clock_was_set_back:
            await self._stored.restart_those_ahead_of(now)
        pauses = [await self._start_due(stored, now) for stored in trains]
        return 0 if clock_was_set_back else min((pause for pause in pauses if pause is not None), default=None)

    async def _start_due(self, stored: TrainSchedules, now: float) -> float | None:
        if stored.renamed_to and await self._stored.rename(stored.name, stored.renamed_to):
            return 0
        train = next(filter(None, map(self._admission.catalog.get, (stored.name, *stored.names))), None)
        if train is None or stored.check_at is None:
            return None
        if stored.check_at > now:
            return stored.check_at - now
        room = (_HOOKS_AT_ONCE if train.has_hook else _BATCHES_AT_ONCE) - self._tasks[train.name]
        if room <= 0:
            return None  # a task that ends wakes this
        most, lease = room if train.has_hook else _BATCH, self._admission.settings.lease
        claimed = await self._stored.claim(stored.name, train.input.fingerprint, now, most, lease)
        # A hook that outlasts its claim has just had it renewed.
        due = [schedule for schedule in claimed if (schedule.seq, schedule.tick) not in self._under_way]
        for batch in filter(None, [[schedule] for schedule in due] if train.has_hook else [due]):
            self._tasks[train.name] += 1
            self._under_way.update((schedule.seq, schedule.tick) for schedule in batch)
            self._background.start(self._fire(train, batch, now))
        return 0 if claimed else _TAKEN_BY_OTHERS_PAUSE

    async def _fire(self, train: TrainSpec, schedules: Sequence[DueSchedule], now: float) -> None:
        try:
            ticks = Ticks(self._admission, self._stored, self._shutdown, train, now)
            results = await ticks.fire(schedules)
            await despite_outages(partial(self._stored.record, results))
            for result in results:
                if isinstance(result, Handled):
                    self._admission.metrics.caller_schedule_ticks[train.name, result.last_outcome] += 1
        finally:
            self._tasks[train.name] -= 1
            self._under_way.difference_update((schedule.seq, schedule.tick) for schedule in schedules)
            self.wakeup.set()
