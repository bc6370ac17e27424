import time
from collections.abc import Sequence

from aiosqlite import Connection

from shunter.store.fragments import due_stage, head_of
from shunter.store.records import ENDS, RETURNS, UNSTARTED, Action, Stage, Verdict
from shunter.store.sqlite.insert import QUEUE
from shunter.store.sqlite.statements import AMONG, fetch, fetch_packed, insert_rows, listed

_ERROR = "error_code, error_message, error_type, error_text, error_traceback"
_OUTCOMES = (
    f"shunter_outcomes (seq, train, state, attempt, started_at, finished_at, closed_at, worker, output, {_ERROR})"
)
_ATTEMPTS = f"shunter_attempts (seq, attempt, action, started_at, finished_at, worker, {_ERROR})"
_ROWS = f"""
    SELECT json_group_array(json_array(q.seq, q.id, q.attempt, q.stage, printf('%.6f', q.started_at),
        q.cancel_requested, q.worker, q.subject_key, q.rank, q.holds AND t.holds_on_failure, t.has_on_end))
    FROM shunter_queue q LEFT JOIN shunter_trains t ON t.name = q.train WHERE q.seq {AMONG}"""
_RETURN = f"""
    UPDATE shunter_queue SET due_at = :now + :due_in, failures = failures + :retried, losses = losses + :lost,
        stage = CASE WHEN :due_in > 0 THEN {Stage.FUTURE:d} ELSE {due_stage("losses + :lost")} END
    WHERE seq = :seq"""
_RETURN_UNSTARTED = f"""
    UPDATE shunter_queue SET attempt = attempt - 1, started_at = CASE WHEN attempt > 1 THEN started_at END,
        stage = CASE WHEN :unreadable THEN {Stage.UNREADABLE:d} ELSE {due_stage("losses")} END,
        model = CASE WHEN :unreadable THEN (SELECT model FROM shunter_jobs WHERE seq = :seq) END
    WHERE seq = :seq"""
_UNPARK = f"""
    UPDATE shunter_queue SET stage = {Stage.READY:d}
    WHERE seq IN (SELECT {head_of("subject.value")} FROM json_each(?) subject) AND stage + 0 = {Stage.PARKED:d}"""


async def settle(driver: Connection, verdicts: Sequence[Verdict]) -> tuple[list[int], list[int]]:
    """Gives the verdicts that were stale, and those that a cancellation overruled."""
    now = time.time()
    rows = {row[0]: row[1:] for row in await fetch_packed(driver, _ROWS, listed(v.seq for v in verdicts))}
    stale, overruled, gone, discarded, never_accepted, subjects = [], [], [], [], [], set()
    returns, unstarted, attempts, outcomes, owed, held = [], [], [], [], [], []

    for seq, job_id, train, attempt, claimed_at, stage, action, output, *error, due_in in verdicts:
        row = rows.get(seq)
        if row is None or row[0] not in (job_id and job_id.hex, None) or row[1] != attempt or row[2] != stage:
            stale.append(seq)
            continue
        started_at = float(row[3]) or None
        if claimed_at is not None and round(claimed_at, 6) != started_at:
            stale.append(seq)
            continue
        cancel_requested, worker, subject_key, rank, holds_on_failure, has_on_end = row[4:]
        if action in RETURNS:
            if cancel_requested:
                if action in UNSTARTED:
                    attempt, started_at = attempt - 1, started_at if attempt > 1 else None
                overruled.append(seq)
                action = Action.CANCELLED
            elif action in UNSTARTED:
                unstarted.append({"seq": seq, "unreadable": action == Action.UNREADABLE})
                continue
            else:
                retried, lost = action == Action.RETRIED, action == Action.LOST
                returns.append({"seq": seq, "now": now, "due_in": due_in, "retried": retried, "lost": lost})
                attempts.append((seq, attempt, action, started_at, now, worker, *error))
                continue
        gone.append(seq)
        if subject_key is not None:
            subjects.add(subject_key)
        if stage == Stage.STAGED:
            never_accepted.append(seq)
        if action in ENDS:
            failed = action == Action.FAILED
            outcomes.append(
                (seq, train, action, attempt, started_at, now, None if failed else now, worker, output, *error)
            )
            if has_on_end:
                owed.append((seq, train, now, 0))
            if failed and holds_on_failure:
                held.append((
                    seq, rank, now, None, attempt, 0, 0, Stage.HELD, True, False, False, train, subject_key, None, None,
                    row[0],
                ))  # fmt: skip
        elif action == Action.DISCARDED:
            discarded.append(seq)

    if returns:
        await driver.executemany(_RETURN, returns)
    if unstarted:
        await driver.executemany(_RETURN_UNSTARTED, unstarted)
    for statement, seqs in (
        (f"DELETE FROM shunter_queue WHERE seq {AMONG}", gone),
        (f"DELETE FROM shunter_jobs WHERE seq {AMONG}", discarded),
        (f"UPDATE shunter_jobs SET idempotency_key = NULL WHERE seq {AMONG}", never_accepted),
    ):
        if seqs:
            await fetch(driver, statement, listed(seqs))
    await insert_rows(driver, _ATTEMPTS, attempts)
    await insert_rows(driver, _OUTCOMES, outcomes)
    await insert_rows(driver, "shunter_endings (seq, train, due_at, tries)", owed)
    await insert_rows(driver, QUEUE, held)
    if subjects:
        await fetch(driver, _UNPARK, listed(subjects))
    return stale, overruled
