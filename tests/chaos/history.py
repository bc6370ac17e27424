"""The record, arranged for the checker. A `place` is a position in the record, which orders events exactly."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tests.chaos.failovers import Losses
from tests.chaos.plan import LEASE, Order

TIME_TO_NOTICE = 2.0  # for a process that wakes to find its lease gone


@dataclass(slots=True)
class Run:
    key: str
    job: str
    attempt: int
    pid: int
    start: int
    stop: float = math.inf
    how: str = "unfinished"
    fenced_from: float = math.inf
    undone: bool = False  # a failover may have lost the commit that began or ended it

    @property
    def fenced(self):
        return self.fenced_from < math.inf

    @property
    def holds_until(self):
        return min(self.stop, self.fenced_from)

    def __str__(self):
        return f"attempt {self.attempt} of {self.key} in process {self.pid}"


class History:
    def __init__(self, orders, events, books):
        self.orders = {order.key: order for order in orders}
        self.losses = Losses(events, books)
        self.events = events = self.losses.surviving_events
        self.books = books = self.losses.surviving_books
        self.jobs = {job.id: job for job in books.jobs}
        self._by_kind = defaultdict(list)
        for place, event in enumerate(events):
            self._by_kind[event.kind].append((place, event))
        self.asked, self.accepted = self.first_places("asked"), self.first_places("accepted")
        self.runs = self._runs()
        self.runs_of = grouped(self.runs, lambda run: run.job)
        self._mark_fenced_runs()
        # Without those that a failover undid, or that a frozen worker began only as it woke.
        self.binding_runs = [run for run in self.runs if run.start < run.fenced_from and not run.undone]

    def order_of(self, key):
        return self.orders.get(key) or Order(key, "plain")  # a child

    def of(self, kind):
        return [event for _, event in self._by_kind[kind]]

    def placed(self, kind):
        return self._by_kind[kind]

    def clock_stepped(self, since, until):
        """A step is recorded just before it is made."""
        return any(since - 1 <= event.at <= until for event in self.of("clock"))

    def places(self, kind):
        return [place for place, _ in self._by_kind[kind]]

    def first_places(self, kind, by="key"):
        return {getattr(event, by): place for place, event in reversed(self._by_kind[kind])}

    def _runs(self):
        runs, under_way = [], defaultdict(dict)
        for place, event in enumerate(self.events):
            here, attempt = under_way[event.pid], (event.job, event.attempt)
            if event.kind == "started":
                here[attempt] = Run(event.key, *attempt, event.pid, place, undone=event in self.losses.undone)
                runs.append(here[attempt])
            elif event.kind == "stopped" and (run := here.pop(attempt, None)):
                run.stop, run.how = place, event.detail
            elif event.kind == "gone":
                for run in under_way.pop(event.pid).values():
                    run.stop, run.how = place, "died"
        return runs

    def _mark_fenced_runs(self):
        """The one excuse for an overlap, and only from the freeze on.

        The run's process was frozen past its lease, its attempt was taken away, and it stopped soon after waking.
        """
        taken_away = [run for run in self.runs if run.job in self.jobs and run.attempt in self.jobs[run.job].lost]
        for place, frozen in self._by_kind["frozen"]:
            thaws = (thaw.at for later, thaw in self._by_kind["thawed"] if later > place and thaw.pid == frozen.pid)
            if (woke_at := next(thaws, math.inf)) - frozen.at < LEASE:
                continue
            for run in taken_away:
                caught = run.pid == frozen.pid and place < run.stop < math.inf
                if caught and self.events[run.stop].at <= woke_at + TIME_TO_NOTICE:
                    run.fenced_from = min(run.fenced_from, place)


def grouped(values, key):
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups
