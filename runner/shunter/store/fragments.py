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

LOWEST_PRIORITY = RUN_NOW_PRIORITY  # as `PRIORITY_OF_RANK` gives it
LAST_RANK = 2**63 - 1

# These keep every claim short. One that stops at a bound asks to be made again.
MADE_DUE_AT_ONCE = 2000
MOST_PARKED_AT_ONCE = 2000
MOST_ROUNDS = 12
SHORTLY = 0.005  # when to ask again for a job that another transaction kept a claim from
# The bytes of the inputs that one claim hands out, of which the small ones are not counted.
CLAIM_BYTES = 4 * 1024 * 1024
SMALL_INPUT_BYTES = 4096


def rank(priority: str, seq: str) -> str:
    return f"((CAST({RUN_NOW_PRIORITY} - {priority} AS bigint) << 56) + {seq})"


def due_stage(losses: str) -> str:
    return f"CASE WHEN {losses} >= {SUSPECT_AFTER_LOSSES} THEN {Stage.SUSPECT:d} ELSE {Stage.READY:d} END"


def first_in_line(subject_key: str) -> str:
    return f"""SELECT line.seq FROM shunter_queue line WHERE line.subject_key = {subject_key} AND line.{IN_LINE}
        ORDER BY line.rank LIMIT 1"""


def head_of(subject_key: str) -> str:
    """The one job of a subject that may run: the one that has started, or else the first in line."""
    return f"""coalesce(
        (SELECT holder.seq FROM shunter_queue holder WHERE holder.subject_key = {subject_key} AND holder.holds),
        ({first_in_line(subject_key)}))"""


def may_take_subject(job: str, some_still_to_make_due: str, now: str) -> str:
    """A job of the subject that is due but not yet in line may come before this one, which then has to wait."""
    return f"""({job}.seq = {head_of(f"{job}.subject_key")} AND NOT ({some_still_to_make_due} AND (
        SELECT due.seq FROM shunter_queue due
        WHERE due.subject_key = {job}.subject_key AND due.{IS_FUTURE} AND due.due_at <= {now}
        ORDER BY due.subject_key, due.due_at LIMIT 1) IS NOT NULL))"""


def lanes(stage: str, now: str, among: str = "IS NOT NULL") -> str:
    """Each unpaused train with jobs at a stage: its first rank, and the room that its limits leave, if any.

    An alias is a lane of its own, but the limits count the jobs under all of a train's names.
    """
    names = "FROM (SELECT t.real_name AS name UNION ALL SELECT name FROM aliases WHERE renamed_to = t.real_name) n"
    window = f"FROM shunter_starts s WHERE s.train = n.name AND s.at > {now} - t.rate_seconds"
    running = f"FROM shunter_queue r WHERE r.stage = {Stage.RUNNING:d} AND r.train = n.name AND NOT r.direct"
    return f"""
        WITH aliases AS MATERIALIZED (SELECT name, renamed_to FROM shunter_trains WHERE renamed_to IS NOT NULL),
        headed AS MATERIALIZED (
            SELECT t.*, coalesce(t.renamed_to, t.name) AS real_name, (
                SELECT w.rank FROM shunter_queue w WHERE w.stage = {stage} AND w.train = t.name ORDER BY w.rank LIMIT 1
            ) AS head
            FROM shunter_trains t WHERE NOT t.paused AND t.name {among})
        SELECT t.name,
            CASE WHEN t.max_running IS NOT NULL THEN t.max_running - (
                SELECT CAST(sum((SELECT count(*) {running})) AS bigint) {names}) END AS concurrency_room,
            CASE WHEN t.rate_count IS NOT NULL THEN t.rate_count - (
                SELECT CAST(coalesce(sum((SELECT sum(s.count) {window})), 0) AS bigint) {names}) END AS rate_room,
            CASE WHEN t.rate_count IS NOT NULL
                THEN (SELECT min((SELECT min(s.at) {window})) {names}) + t.rate_seconds END AS rate_frees_at,
            t.head, t.real_name
        FROM headed t WHERE t.head IS NOT NULL"""
