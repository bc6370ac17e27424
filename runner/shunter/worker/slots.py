"""Decides how many jobs a worker claims, and when each claimed job starts."""

import heapq
import math
import time
from collections.abc import Collection, Sequence

from shunter.store.records import SUSPECT_AFTER_LOSSES, Claimed
from shunter.trains.catalog import Catalog
from shunter.trains.spec import TrainSpec
from shunter.worker.end_rate import EndRate, Horizon

_LARGEST_CLAIM = 1000
# A subject's next job follows only its verdict. With all subjects in one batch, the database and the worker take turns.
_LARGEST_KEYED_CLAIM = 250
_CLAIMED_IN_ONE_GO = 16
_FEWEST_WHILE_AHEAD = 4  # so that a newcomer's job is claimed at once, and can pass those that were claimed ahead
_LONGEST_WAIT = 0.1  # and three horizons, after which a job that was claimed ahead goes back to the queue
_FIRST_TIME_ALONE = 10.0

_Waiting = tuple[int, int, Claimed, float]  # its priority, its turn, the job, and when to give it back


class Slots:
    def __init__(self, size: int, processes: int, pooled: Collection[str], urgent: Collection[str]) -> None:
        """`pooled` trains also need one of the `processes`. For `urgent` trains a claim counts as a start."""
        self.size = size
        self.processes = processes
        self.pooled = frozenset(pooled)
        self.held = 0  # claimed jobs whose verdict is not stored yet, so that an outage cannot pile up results
        self.busy = self.processes_busy = 0
        self.suspect_is_alone = False
        self._urgent = frozenset(urgent)
        self.horizon = Horizon()
        self.waiting = 0  # claimed jobs that have no slot yet
        self._rate, self._pooled_rate = EndRate(self.horizon), EndRate(self.horizon)
        self._ahead = 0
        self._largest_claim = _LARGEST_KEYED_CLAIM
        self._waiting_for_slot: list[_Waiting] = []  # two heaps
        self._waiting_for_process: list[_Waiting] = []
        self._turn, self._last_turn_of = 0, dict[tuple[str, str], int]()
        self._expired: list[Claimed] = []
        self._suspect: Claimed | None = None
        self._suspect_has_started = False
        self._suspect_deadline = 0.0
        self._suspect_given_back: int | None = None  # its `seq`. If it is claimed again, its wait goes on.

    @classmethod
    def for_trains(cls, catalog: Catalog, size: int, processes: int) -> "Slots":
        pooled = [name for train in catalog.pooled for name in catalog[train].names]
        urgent = [name for t in catalog.values() if _counts_claims(t) for name in t.names]
        return cls(size, processes, pooled, urgent)

    @property
    def in_use(self) -> int:
        return min(self.held, self.size)

    @property
    def takes_suspect(self) -> bool:
        return self._suspect is None

    @property
    def runs_low(self) -> bool:
        """Whether it is time to claim again."""
        return 2 * self.waiting <= self._ahead

    def wanted(self, being_freed: int) -> int:
        if self._suspect and (not self._suspect_has_started or time.monotonic() < self._suspect_deadline):
            return 0
        self._ahead = self._rate.ahead
        capacity = self.size + self._ahead
        # At most half at a time, so that the database and this process are both kept busy.
        largest = min(max((capacity + 1) // 2, _CLAIMED_IN_ONE_GO), self._largest_claim)
        room = capacity - self.held + being_freed
        if self._ahead and room > -_CLAIMED_IN_ONE_GO:
            room = max(room, _FEWEST_WHILE_AHEAD)
        return max(min(room, largest), 0)

    def wanted_for_processes(self) -> int:
        """Any more would wait here while another worker could run them, and keep slots from the other trains."""
        return self.processes + self._pooled_rate.ahead - self.processes_busy - len(self._waiting_for_process)

    def add(self, claimed: Sequence[Claimed], *, may_start: bool) -> Sequence[Claimed]:
        """Take on newly claimed jobs. Gives the jobs to start now."""
        self.held += len(claimed)
        if claimed:
            self._largest_claim = _LARGEST_KEYED_CLAIM if claimed[-1].keyed else _LARGEST_CLAIM
        if claimed and claimed[0].losses >= SUSPECT_AFTER_LOSSES and self._suspect is None:
            self._suspect, self._suspect_has_started, claimed = claimed[0], False, claimed[1:]
            if self._suspect.seq != self._suspect_given_back:
                self._suspect_deadline = time.monotonic() + _time_alone(self._suspect)
            self._suspect_given_back = None
        self.suspect_is_alone &= not claimed
        nothing_in_the_way = not (self.waiting or self.pooled or self._suspect)
        if may_start and nothing_in_the_way and self.busy + len(claimed) <= self.size:
            self.busy += len(claimed)
            return claimed
        self._line_up(claimed)
        return [*self._take_suspect(), *self.take_startable()] if may_start else ()

    def end(self, job: Claimed) -> None:
        """A job's train has stopped."""
        self.busy -= 1
        self._rate.ended += 1
        if job is self._suspect:
            self._suspect, self.suspect_is_alone = None, False
        if self.pooled and job.train in self.pooled:
            self.processes_busy -= 1
            self._pooled_rate.ended += 1

    def take_startable(self) -> list[Claimed]:
        return list(iter(self._take_next, None))

    def give_back(self, *, everything: bool) -> list[Claimed]:
        """Takes out the jobs that have waited too long for a slot, or all that have not started."""
        if not (self.waiting or self._suspect or self._expired):
            return []
        now, overdue, self._expired = time.monotonic(), self._expired, []
        for heap in (self._waiting_for_slot, self._waiting_for_process):
            if late := [entry[2] for entry in heap if everything or entry[3] < now]:
                heap[:] = sorted(entry for entry in heap if not (everything or entry[3] < now))
                overdue += late
                self.waiting -= len(late)
                self._reset_rates()
        if everything and self._suspect and not self._suspect_has_started:
            overdue.append(self._suspect)
            self._suspect_given_back, self._suspect = self._suspect.seq, None
        return overdue

    def _line_up(self, claimed: Sequence[Claimed]) -> None:
        """Waiting jobs start in the queue's own order, so a job that was claimed later can still come first."""
        now = time.monotonic()
        give_back_at = now + _LONGEST_WAIT + 3 * self.horizon.seconds
        self.waiting += len(claimed)
        if len(self._last_turn_of) > 2 * self.waiting:  # there may be any number of tenants
            self._last_turn_of = {lane: turn for lane, turn in self._last_turn_of.items() if turn > self._turn}
        for job in claimed:
            lane = job.train, job.tenant
            turn = self._last_turn_of[lane] = max(self._last_turn_of.get(lane, 0), self._turn) + 1
            priority = job.rank >> 56
            if job.train in self._urgent and self._ahead:
                priority = -1
                self._reset_rates()
            heap = self._waiting_for_process if job.train in self.pooled else self._waiting_for_slot
            heapq.heappush(heap, (priority, turn, job, min(give_back_at, now + _time_left(job))))

    def _take_next(self) -> Claimed | None:
        while self.busy < self.size:
            heap, pooled = self._waiting_for_slot, self._waiting_for_process
            if pooled and self.processes_busy < self.processes and (not heap or pooled[0] < heap[0]):
                heap = pooled
            if not heap:
                break
            _, self._turn, job, give_back_at = heapq.heappop(heap)
            self.waiting -= 1
            if job.expires_at is None or give_back_at > time.monotonic():
                return self._started(job)
            self._expired.append(job)
        return None

    def _take_suspect(self) -> list[Claimed]:
        """A job that may be what kills its workers waits for the others to end, so that a further loss is its own."""
        job, now = self._suspect, time.monotonic()
        if not job or self._suspect_has_started or self.busy >= self.size:
            return []
        if self.held > 1 and now < self._suspect_deadline:
            return []
        self._suspect_has_started, self.suspect_is_alone = True, self.held == 1
        self._suspect_deadline = now + _time_alone(job) * self.suspect_is_alone
        return [self._started(job)]

    def _started(self, job: Claimed) -> Claimed:
        self.busy += 1
        self.processes_busy += job.train in self.pooled
        return job

    def _reset_rates(self) -> None:
        self._rate.reset()
        self._pooled_rate.reset()


def _counts_claims(train: TrainSpec) -> bool:
    """Whether a rule of the train takes a claimed job for a started one."""
    policy = train.policy
    return bool(policy.at_most_once or policy.rate or policy.tenant_rate or policy.debounce or policy.tenant_max_queued)


def _time_left(job: Claimed) -> float:
    return math.inf if job.expires_at is None else job.expires_at - (job.claimed_at or 0)


def _time_alone(suspect: Claimed) -> float:
    """How long other work is held up for it, first to clear the worker and then to run. It doubles with each loss."""
    return _FIRST_TIME_ALONE * 2.0 ** (suspect.losses - SUSPECT_AFTER_LOSSES)
