import time
from collections import Counter
from typing import Any
from uuid import UUID

from aiosqlite import Connection

from shunter.store.fragments import CLAIM_BYTES, CLAIM_EFFORT, IS_FUTURE, due_stage, head_of, lanes
from shunter.store.records import Claimed, Demand, Stage
from shunter.store.sqlite.statements import AMONG, fetch, fetch_packed, listed

_SURVEY = f"""
    SELECT (SELECT min(due_at) FROM shunter_queue WHERE {IS_FUTURE}),
        EXISTS (SELECT 1 FROM shunter_queue WHERE stage = {Stage.SUSPECT:d})"""
_MAKE_DUE = f"""
    UPDATE shunter_queue SET stage = {due_stage("losses")} WHERE seq IN (
        SELECT seq FROM shunter_queue WHERE {IS_FUTURE} AND due_at <= ? ORDER BY due_at LIMIT {CLAIM_EFFORT})"""
_LANES = f"""SELECT name, concurrency_room, rate_room, rate_frees_at
    FROM ({lanes("?1", "?2", "IN (SELECT value FROM json_each(?3))")})"""
# With many trains, a few jobs of each tell how far into any one of them a round can reach.
_HORIZON = """
    SELECT q.rank FROM json_each(?2) lane CROSS JOIN shunter_queue q ON q.seq IN (
        SELECT seq FROM shunter_queue WHERE stage = ?1 AND train = lane.value ORDER BY rank LIMIT ?3)
    ORDER BY q.rank LIMIT 1 OFFSET ?4"""
_CANDIDATES = f"""
    SELECT json_group_array(json_array(
        c.rank, c.seq, c.train, coalesce(c.bulk, 0),
        CASE WHEN c.subject_key IS NULL THEN 1 ELSE c.seq = {head_of("c.subject_key")} END))
    FROM (
        SELECT q.* FROM json_each(?2) lane CROSS JOIN shunter_queue q ON q.seq IN (
            SELECT seq FROM shunter_queue WHERE stage = ?1 AND train = lane.value AND rank <= ?4 ORDER BY rank LIMIT ?3)
        ORDER BY q.rank LIMIT ?3
    ) c"""
_PARK = f"UPDATE shunter_queue SET stage = {Stage.PARKED:d} WHERE seq {AMONG}"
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
    SELECT q.seq, j.id, q.train, j.input, q.attempt, q.failures, q.losses, q.holds, q.started_at - q.due_at,
        j.scheduled_at, j.principal, j.roles, j.traceparent
    FROM json_each(?) started CROSS JOIN shunter_queue q ON q.seq = started.value
        CROSS JOIN shunter_jobs j ON j.seq = q.seq"""


async def claim(driver: Connection, demand: Demand) -> tuple[list[Claimed], float | None]:
    """Gives the jobs that were started, and in how many seconds to ask again."""
    now = time.time()
    [(ask_again_at, any_suspect)] = await fetch(driver, _SURVEY)
    if ask_again_at is not None and ask_again_at <= now:
        await fetch(driver, _MAKE_DUE, now)
        [(ask_again_at, any_suspect)] = await fetch(driver, _SURVEY)
        if ask_again_at is not None and ask_again_at <= now:
            return [], 0  # those still to be made due may outrank all others

    started: list[int] = []
    source, span = (Stage.SUSPECT, 1) if any_suspect and demand.takes_suspect else (Stage.READY, demand.slots)
    effort, bytes_left = 0, CLAIM_BYTES
    while slots := demand.slots - len(started):
        open_lanes = await fetch(driver, _LANES, source, now, listed(demand.trains))
        rooms = {name: min(r for r in (slots, *limits) if r is not None) for name, *limits, _ in open_lanes}
        rated = {name for name, _, rate_room, _ in open_lanes if rate_room is not None}
        for _, _, rate_room, frees_at in open_lanes:
            if rate_room is not None and rate_room <= 0:
                ask_again_at = min(frees_at, ask_again_at or frees_at)

        candidates = await _candidates(driver, source, [name for name, room in rooms.items() if room > 0], span)
        starting, parking, begun = list[int](), list[int](), Counter[str]()
        for _, seq, train, bulk, may_start in candidates:
            if not may_start:
                parking.append(seq)
            elif begun[train] < rooms[train] and len(starting) < slots and bytes_left > 0:
                starting.append(seq)
                begun[train] += 1
                bytes_left -= bulk
        if parking:
            await fetch(driver, _PARK, listed(parking))
        if starting:
            await fetch(driver, _START, demand.worker, now, listed(starting))
            started += starting
        for train in rated & begun.keys():
            await fetch(driver, _FORGET_STARTS, train, now)
            await fetch(driver, _RECORD_STARTS, train, now, begun[train])

        # After a rate-limited start, one more round learns when the rate has room again.
        if source == Stage.READY and len(candidates) < span and not rated & begun.keys() and bytes_left > 0:
            break
        if (effort := effort + span) >= CLAIM_EFFORT or bytes_left <= 0:
            ask_again_at = now
            break
        source, span = Stage.READY, max(slots, min(2 * span, CLAIM_EFFORT // 2))

    rows = await fetch(driver, _READ, listed(started)) if started else ()
    claimed = [Claimed(seq, UUID(id), *rest) for seq, id, *rest in rows]
    return claimed, None if ask_again_at is None else ask_again_at - time.time()


async def _candidates(driver: Connection, source: Stage, names: list[str], span: int) -> list[Any]:
    if not names:
        return []
    horizon = 2**63 - 1
    if len(names) > 3 and (
        row := await fetch(driver, _HORIZON, source, listed(names), 2 * span // len(names) + 1, span - 1)
    ):
        horizon = row[0][0]
    return sorted(await fetch_packed(driver, _CANDIDATES, source, listed(names), span, horizon))
