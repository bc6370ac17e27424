"""Starts due jobs: by priority, then the trains in turn, then by age. It holds the only write lock meanwhile."""

import time
from collections import Counter
from dataclasses import dataclass
from uuid import UUID

from aiosqlite import Connection

from shunter.store.fragments import (
    CLAIM_BYTES,
    IS_FUTURE,
    IS_UNREADABLE,
    LAST_RANK,
    LOWEST_PRIORITY,
    MADE_DUE_AT_ONCE,
    MOST_PARKED_AT_ONCE,
    MOST_ROUNDS,
    PRIORITY_OF_RANK,
    SHORTLY,
    due_stage,
    head_of,
    lanes,
    may_take_subject,
)
from shunter.store.records import Claimed, Demand, Stage
from shunter.store.sqlite.statements import AMONG, fetch, fetch_packed, listed

_OUT_OF_LINE = f"""
    SELECT (SELECT min(due_at) FROM shunter_queue INDEXED BY shunter_queue_future WHERE {IS_FUTURE}),
        EXISTS (SELECT 1 FROM shunter_queue WHERE stage = {Stage.SUSPECT:d}),
        EXISTS (SELECT 1 FROM shunter_queue WHERE stage = {Stage.UNREADABLE:d})"""
_INTO_LINE = f"UPDATE shunter_queue SET stage = {due_stage('losses')} WHERE seq IN"
_MAKE_DUE = f"""{_INTO_LINE} (
    SELECT seq FROM shunter_queue WHERE {IS_FUTURE} AND due_at <= ? ORDER BY due_at LIMIT {MADE_DUE_AT_ONCE})"""
_MAKE_DUE_IN_EACH_LANE = f"""{_INTO_LINE} (
    SELECT q.seq FROM json_each(?1) name CROSS JOIN json_each('{list(range(LOWEST_PRIORITY + 1))}') priority
    CROSS JOIN shunter_queue q ON q.seq IN (
        SELECT seq FROM shunter_queue INDEXED BY shunter_queue_future_train
        WHERE {IS_FUTURE} AND train = name.value AND {PRIORITY_OF_RANK} = priority.value AND due_at <= ?2
        ORDER BY due_at LIMIT ?3))"""
_TAKE_BACK_UNREADABLE = f"""{_INTO_LINE} (
    SELECT q.seq FROM json_each(?1) own CROSS JOIN shunter_queue q ON q.seq IN (
        SELECT seq FROM shunter_queue WHERE {IS_UNREADABLE} AND train = json_extract(own.value, '$[0]')
            AND model = json_extract(own.value, '$[1]') ORDER BY rank LIMIT ?2))"""
_LANES = f"""SELECT name, real_name, head, concurrency_room, rate_room, rate_frees_at
    FROM ({lanes("?1", "?2", "IN (SELECT value FROM json_each(?3))")})"""
_NEXT_HEADS = """
    SELECT (SELECT rank FROM shunter_queue WHERE stage = ?1 AND train = json_extract(lane.value, '$[0]')
        AND rank >= json_extract(lane.value, '$[1]') ORDER BY rank LIMIT 1) FROM json_each(?2) lane"""
_FIRST_OF_EACH_LANE = """
    FROM json_each(?2) lane CROSS JOIN shunter_queue q ON q.seq IN (
        SELECT seq FROM shunter_queue WHERE stage = ?1 AND train = json_extract(lane.value, '$[0]')
            AND rank >= json_extract(lane.value, '$[1]') AND rank < ?3 ORDER BY rank LIMIT ?4)"""
_CANDIDATES = f"""
    SELECT json_group_array(json_array(lane.key, q.rank, q.seq, coalesce(q.bulk, 0),
        CASE WHEN q.subject_key IS NULL OR q.holds THEN 1 ELSE {may_take_subject("q", "?5", "?6")} END))
    {_FIRST_OF_EACH_LANE}"""
_PARK = f"""
    UPDATE shunter_queue SET stage = {Stage.PARKED:d} WHERE seq IN (
        SELECT q.seq {_FIRST_OF_EACH_LANE} WHERE q.subject_key IS NOT NULL AND q.seq <> {head_of("q.subject_key")})"""
_START = f"""
    UPDATE shunter_queue SET stage = {Stage.RUNNING:d}, worker = ?, started_at = ?, attempt = attempt + 1,
        holds = subject_key IS NOT NULL,
        id = coalesce(id, (SELECT j.id FROM shunter_jobs j WHERE j.seq = shunter_queue.seq))
    WHERE seq {AMONG}"""
_FORGET_STARTS = """
    DELETE FROM shunter_starts WHERE train = ?1
    AND at <= ?2 - (SELECT rate_seconds FROM shunter_trains WHERE name = ?1)"""
_RECORD_STARTS = """
    INSERT INTO shunter_starts (train, at, count) VALUES (?, ?, ?)
    ON CONFLICT (train, at) DO UPDATE SET count = count + excluded.count"""
_READ = """
    SELECT q.seq, j.id, q.train, q.attempt, q.started_at, j.input, q.failures, q.losses, q.holds,
        max(q.started_at - q.due_at, 0), j.scheduled_at, j.principal, j.roles, j.traceparent, q.rank, j.model,
        j.created_at
    FROM json_each(?) started CROSS JOIN shunter_queue q ON q.seq = started.value
        CROSS JOIN shunter_jobs j ON j.seq = q.seq"""


@dataclass(slots=True)
class _Lane:
    """One train's due jobs during a claim."""

    name: str
    real_name: str
    head: int  # the rank to go on from
    is_rated: bool
    served: int = 0


async def claim(driver: Connection, demand: Demand) -> tuple[list[Claimed], float | None]:
    """Gives the jobs that were started, and in how many seconds to ask again."""
    return await _Claim(driver, demand).make()


class _Claim:
    def __init__(self, driver: Connection, demand: Demand) -> None:
        self._driver = driver
        self._demand = demand
        self._now = round(time.time(), 6)  # as a verdict's fence compares it
        self._source = Stage.READY
        self._slots = demand.slots
        self._bytes_left = CLAIM_BYTES
        self._rooms = Counter[str]()  # by real name
        self._started: list[int] = []
        self._ask_again_at: list[float] = []
        self._some_still_to_make_due = False
        self._span = 0  # how far ahead parking looks

    async def make(self) -> tuple[list[Claimed], float | None]:
        lanes = []
        if await self._bring_into_line() and self._demand.takes_suspect:
            lanes = await self._lanes(Stage.SUSPECT)
        if lanes:  # a suspect runs alone, so nothing is claimed with it
            self._source, self._slots = Stage.SUSPECT, 1
            self._ask_again_at.append(self._now + SHORTLY)
        all_lanes = lanes = lanes or await self._lanes(Stage.READY)

        for _ in range(MOST_ROUNDS):
            if not (lanes and self._slots and self._bytes_left > 0):
                break
            await self._round(lanes)
            lanes = await self._with_more(lanes) if self._slots else []
        if lanes and self._slots:
            self._ask_again_at.append(self._now)
        await self._record_starts([lane for lane in all_lanes if lane.is_rated and lane.served])

        rows = await fetch(self._driver, _READ, listed(self._started)) if self._started else ()
        claimed = [Claimed(seq, UUID(id), *rest) for seq, id, *rest in rows]
        return claimed, min(self._ask_again_at) - self._now if self._ask_again_at else None

    async def _bring_into_line(self) -> bool:
        """Make due the jobs whose time has come, and take back those left for this worker. Whether any is a suspect."""
        driver, demand, now = self._driver, self._demand, self._now
        [(earliest, any_suspect, any_unreadable)] = await fetch(driver, _OUT_OF_LINE)
        if earliest is not None and earliest <= now:
            await fetch(driver, _MAKE_DUE, now)
            [(earliest, any_suspect, _)] = await fetch(driver, _OUT_OF_LINE)
        if earliest is not None:
            self._ask_again_at.append(earliest)
            # When very many fall due together, those of other trains and priorities do not wait for them.
            if earliest <= now:
                self._some_still_to_make_due = True
                await fetch(driver, _MAKE_DUE_IN_EACH_LANE, listed(demand.trains), now, demand.slots)
        if any_unreadable:
            own = listed(zip(demand.trains, demand.models, strict=False))
            await fetch(driver, _TAKE_BACK_UNREADABLE, own, demand.slots)
        return bool(any_suspect)

    async def _lanes(self, stage: Stage) -> list[_Lane]:
        """Those that have room, in the order of their turns."""
        found = {}
        for name, real_name, head, *limits, frees_at in await fetch(
            self._driver, _LANES, stage, self._now, listed(self._demand.trains)
        ):
            self._rooms[real_name] = room = min(limit for limit in (self._demand.slots, *limits) if limit is not None)
            if room > 0:
                found[name] = _Lane(name, real_name, head, is_rated=limits[1] is not None)
            elif limits[1] is not None and limits[1] <= 0:
                self._ask_again_at.append(frees_at)
        return [found[name] for name in self._demand.trains if name in found]

    async def _round(self, lanes: list[_Lane]) -> None:
        """Share the free slots among the lanes at the highest priority."""
        priority = min(lane.head for lane in lanes) >> 56 if len(lanes) > 1 else LOWEST_PRIORITY
        sharing = sorted((lane for lane in lanes if lane.head >> 56 <= priority), key=lambda lane: lane.served)
        sharing, end = sharing[: self._slots], priority + 1 << 56
        quotas = [(self._slots + len(sharing) - place - 1) // len(sharing) for place in range(len(sharing))]
        heads = listed((lane.name, lane.head) for lane in sharing)
        candidates = await fetch_packed(
            self._driver, _CANDIDATES, self._source, heads, end, quotas[0], self._some_still_to_make_due, self._now
        )

        starting, passed_over = [], 0
        for place, rank, seq, bulk, may_start in sorted(candidates):
            lane = sharing[place]
            if quotas[place] and self._rooms[lane.real_name] > 0 and self._bytes_left > 0:
                quotas[place] -= 1
                lane.head = rank + 1
                if may_start:
                    starting.append(seq)
                    lane.served += 1
                    self._rooms[lane.real_name] -= 1
                    self._bytes_left -= bulk
                else:
                    passed_over += 1
        if self._bytes_left > 0:
            for lane, unused in zip(sharing, quotas, strict=True):
                lane.head = end if unused else lane.head

        if starting:
            await fetch(self._driver, _START, self._demand.worker, self._now, listed(starting))
            self._started += starting
            self._slots -= len(starting)
        if passed_over:
            self._span = min(max(4 * self._span, 2 * passed_over + len(starting)), MOST_PARKED_AT_ONCE)
            await fetch(self._driver, _PARK, Stage.READY, heads, LAST_RANK, self._span // len(sharing) + passed_over)

    async def _with_more(self, lanes: list[_Lane]) -> list[_Lane]:
        """The lanes that have another job and room for it, each with its head on that job."""
        lanes = [lane for lane in lanes if self._rooms[lane.real_name] > 0 and lane.head >> 56 <= LOWEST_PRIORITY]
        if not lanes:
            return []
        heads = await fetch(self._driver, _NEXT_HEADS, self._source, listed((lane.name, lane.head) for lane in lanes))
        for lane, (head,) in zip(lanes, heads, strict=True):
            lane.head = head
        return [lane for lane in lanes if lane.head is not None]

    async def _record_starts(self, rated: list[_Lane]) -> None:
        for lane in rated:
            await fetch(self._driver, _FORGET_STARTS, lane.name, self._now)
            await fetch(self._driver, _RECORD_STARTS, lane.name, self._now, lane.served)
        if rated:
            await self._lanes(Stage.READY)  # which notes when each rate that is used up has room again
