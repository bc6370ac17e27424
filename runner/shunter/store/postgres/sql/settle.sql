CREATE FUNCTION shunter_settle(
    verdicts shunter_verdict[], OUT stale bigint[], OUT overruled bigint[], OUT freed_subjects text[]
) LANGUAGE plpgsql {HASH_JOINS} AS $$
DECLARE
    moment float8 := shunter_now();
    seqs bigint[];
    any_returns boolean;
    returned bigint[];
    left_queue bigint[];
    discarded bigint[];
    never_accepted bigint[];
    holding_trains text[];
    trains_with_on_end text[];
BEGIN
    SELECT array_agg(seq), bool_or(action IN {RETURNS}) INTO seqs, any_returns FROM unnest(verdicts);
    SELECT array_agg(name) FILTER (WHERE holds_on_failure), array_agg(name) FILTER (WHERE has_on_end)
    INTO holding_trains, trains_with_on_end FROM shunter_trains WHERE name IS NOT NULL;

    IF any_returns THEN
        WITH back AS (
            UPDATE shunter_queue q SET
                stage = CASE WHEN v.action = 'unreadable' THEN {UNREADABLE} WHEN v.due_in > 0 THEN {FUTURE}
                    ELSE {due_stage[q.losses + (v.action = 'lost')::integer]} END,
                due_at = CASE WHEN v.action IN {UNSTARTED} THEN q.due_at ELSE moment + v.due_in END,
                attempt = q.attempt - (v.action IN {UNSTARTED})::integer,
                started_at = CASE WHEN v.action NOT IN {UNSTARTED} OR q.attempt > 1 THEN q.started_at END,
                model = CASE WHEN v.action = 'unreadable' THEN (SELECT model FROM shunter_jobs WHERE seq = q.seq) END,
                failures = q.failures + (v.action = 'retried')::integer,
                losses = q.losses + (v.action = 'lost')::integer
            FROM unnest(verdicts) v
            WHERE {FENCE} AND v.action IN {RETURNS} AND NOT q.cancel_requested
            RETURNING v.*, q.started_at, q.worker
        ), recorded AS (
            INSERT INTO shunter_attempts (seq, attempt, action, started_at, finished_at, worker, {ERROR})
            SELECT seq, attempt, action, started_at, moment, worker, {ERROR} FROM back
            WHERE action NOT IN {UNSTARTED}
        )
        SELECT array_agg(seq) INTO returned FROM back;
    END IF;

    WITH gone AS (
        DELETE FROM shunter_queue q USING unnest(verdicts) v
        WHERE {FENCE}
        RETURNING v.*, q.rank, q.due_at, q.holds, q.subject_key, q.worker,
            CASE WHEN v.action NOT IN {UNSTARTED} OR q.attempt > 1 THEN q.started_at END AS started_at,
            CASE WHEN v.action IN {RETURNS} THEN 'cancelled' WHEN v.action IN {ENDS} THEN v.action END AS state
    ), ended AS (
        INSERT INTO shunter_outcomes (seq, train, state, attempt, started_at, finished_at, closed_at, worker, output,
            {ERROR})
        SELECT seq, train, state, attempt - (action IN {UNSTARTED})::integer, started_at, moment,
            CASE WHEN state <> 'failed' THEN moment END, worker, output, {ERROR}
        FROM gone WHERE state IS NOT NULL
    ), owed AS (
        INSERT INTO shunter_endings (seq, train, due_at, tries)
        SELECT seq, train, moment, 0 FROM gone
        WHERE trains_with_on_end IS NOT NULL AND train = ANY(trains_with_on_end) AND state IS NOT NULL
    ), held AS (
        INSERT INTO shunter_queue (seq, rank, due_at, attempt, failures, losses, stage, holds, cancel_requested,
            direct, train, subject_key, id)
        SELECT seq, rank, due_at, attempt, 0, 0, {HELD}, true, false, false, train, subject_key, id
        FROM gone WHERE holding_trains IS NOT NULL AND train = ANY(holding_trains) AND holds AND state = 'failed'
    )
    SELECT array_agg(seq), array_agg(seq) FILTER (WHERE action IN {RETURNS}),
        array_agg(seq) FILTER (WHERE action = 'discarded'), array_agg(seq) FILTER (WHERE stage = {STAGED}),
        array_agg(subject_key) FILTER (WHERE subject_key IS NOT NULL)
    INTO left_queue, overruled, discarded, never_accepted, freed_subjects FROM gone;

    IF discarded IS NOT NULL THEN
        DELETE FROM shunter_jobs WHERE seq = ANY(discarded);
    END IF;
    IF never_accepted IS NOT NULL THEN
        UPDATE shunter_jobs SET idempotency_key = NULL WHERE seq = ANY(never_accepted);
    END IF;
    IF coalesce(cardinality(returned || left_queue), 0) < cardinality(seqs) THEN
        stale := ARRAY(SELECT unnest(seqs) EXCEPT SELECT unnest(returned || left_queue));
    END IF;
END $$;
