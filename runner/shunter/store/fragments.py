"""The queue's rules as SQL that both databases, and the ordinary queries, share."""

from sqlalchemy import Double

from shunter.store.qualifying import QualifiedColumn
from shunter.store.records import RUN_NOW_PRIORITY, SUSPECT_AFTER_LOSSES, Stage

NOW = QualifiedColumn("shunter_now()", Double())

# A queue's statistics are always stale, so no hot statement leaves the planner a choice. `stage + 0` cannot use
# the index on `stage`, which leaves only the partial index that was made for the condition.
IS_FUTURE = f"stage + 0 = {Stage.FUTURE:d}"
IS_UNREADABLE = f"stage + 0 = {Stage.UNREADABLE:d}"
PRIORITY_OF_RANK = "(rank >> 56)"  # 0 is the highest
IN_LINE = f"stage + 0 IN ({Stage.READY:d}, {Stage.PARKED:d})"

# Jobs are indexed by time within blocks of consecutive ages, so that a period gives exact bounds on `seq`.
BLOCK_BITS = 13
BLOCK_OF_JOB = f"(seq >> {BLOCK_BITS})"

# How many jobs one claim may make due or park. It then asks to be called again, so that no statement is long.
CLAIM_EFFORT = 10_000
# Likewise for the inputs that it hands out, of which the small ones are not counted.
CLAIM_BYTES = 4 * 1024 * 1024
SMALL_INPUT_BYTES = 4096


def rank(priority: str, seq: str) -> str:
    return f"((CAST({RUN_NOW_PRIORITY} - {priority} AS bigint) << 56) + {seq})"


def due_stage(losses: str) -> str:
    return f"CASE WHEN {losses} >= {SUSPECT_AFTER_LOSSES} THEN {Stage.SUSPECT:d} ELSE {Stage.READY:d} END"


def head_of(subject_key: str) -> str:
    """The one job of a subject that may run: the one that has started, or else the first in line."""
    return f"""coalesce(
        (SELECT holder.seq FROM shunter_queue holder WHERE holder.subject_key = {subject_key} AND holder.holds),
        (SELECT line.seq FROM shunter_queue line WHERE line.subject_key = {subject_key} AND line.{IN_LINE}
         ORDER BY line.rank LIMIT 1))"""


def lanes(stage: str, now: str, among: str = "IS NOT NULL") -> str:
    """Each unpaused train with jobs at a stage: its first rank, and the room that its limits leave, if any."""
    window = f"FROM shunter_starts s WHERE s.train = t.name AND s.at > {now} - t.rate_seconds"
    return f"""
        WITH headed AS MATERIALIZED (
            SELECT t.*, (
                SELECT w.rank FROM shunter_queue w WHERE w.stage = {stage} AND w.train = t.name ORDER BY w.rank LIMIT 1
            ) AS head
            FROM shunter_trains t WHERE NOT t.paused AND t.name {among})
        SELECT t.name,
            CASE WHEN t.max_running IS NOT NULL THEN t.max_running - (
                SELECT count(*) FROM shunter_queue r
                WHERE r.stage = {Stage.RUNNING:d} AND r.train = t.name AND NOT r.direct) END AS concurrency_room,
            CASE WHEN t.rate_count IS NOT NULL
                THEN t.rate_count - (SELECT coalesce(sum(s.count), 0) {window}) END AS rate_room,
            CASE WHEN t.rate_count IS NOT NULL THEN (SELECT min(s.at) {window}) + t.rate_seconds END AS rate_frees_at,
            t.head
        FROM headed t WHERE t.head IS NOT NULL"""
