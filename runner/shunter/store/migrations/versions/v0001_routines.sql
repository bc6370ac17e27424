-- The routines as 0.1.0 installed them. This file never changes.

-- The tuples of records.py, field for field.

CREATE TYPE shunter_new_job AS (
    id uuid, train text, input bytea, principal text, roles text, priority smallint, scheduled_at float8,
    delay float8, idempotency_key bytea, origin text, parent_id uuid, traceparent text, requeued_from uuid,
    subject_key text, stage smallint, worker text, seq bigint
);

CREATE TYPE shunter_claimed AS (
    seq bigint, id uuid, train text, input bytea, attempt integer, failures integer, losses smallint, keyed boolean,
    waited float8, scheduled_at float8, principal text, roles text, traceparent text
);

CREATE TYPE shunter_verdict AS (
    seq bigint, train text, attempt integer, stage smallint, action text, output bytea, error_code text,
    error_message text, error_type text, error_text text, error_traceback text, due_in float8
);

CREATE FUNCTION shunter_now() RETURNS float8 LANGUAGE sql STABLE
RETURN date_part('epoch', statement_timestamp());

CREATE FUNCTION shunter_insert_jobs(batch shunter_new_job[]) RETURNS bigint[] LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_nestloop = off AS $$
DECLARE
    moment float8 := shunter_now();
    seqs bigint[];
BEGIN
    WITH new AS MATERIALIZED (
        SELECT j.*, coalesce(j.seq, nextval('shunter_jobs_seq_seq')) AS age,
            coalesce(j.scheduled_at, moment + j.delay) AS due_at
        FROM unnest(batch) WITH ORDINALITY j
    ), kept AS (
        INSERT INTO shunter_jobs (seq, id, created_at, scheduled_at, priority, train, origin, principal, roles,
            subject_key, idempotency_key, parent_id, requeued_from, traceparent, input)
        SELECT age, id, moment, due_at, priority, train, origin, principal, roles,
            subject_key, idempotency_key, parent_id, requeued_from, traceparent, input
        FROM new
        ORDER BY idempotency_key, age  -- two replicas that write the same keys wait in one order, and cannot deadlock
        ON CONFLICT (idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
        RETURNING seq AS age
    ), queued AS (
        INSERT INTO shunter_queue (seq, rank, due_at, started_at, attempt, failures, losses, stage, holds,
            cancel_requested, direct, train, subject_key, worker, bulk)
        SELECT age, ((CAST(32 - priority AS bigint) << 56) + age), greatest(due_at, moment), CASE WHEN stage = 5 THEN moment END,
            (stage = 5)::integer, 0, 0,
            CASE
                WHEN stage <> 2 THEN stage
                WHEN due_at > moment THEN 1
                -- Parking needs no lock here: the job in front appears in the same commit.
                WHEN subject_key IS NOT NULL AND row_number() OVER subject > 1 THEN 3
                ELSE 2
            END,
            false, false, stage = 5, train, subject_key, worker,
            CASE WHEN length(input) > 4096 THEN length(input) END
        FROM new JOIN kept USING (age)
        WINDOW subject AS (PARTITION BY subject_key COLLATE "C", stage, due_at > moment ORDER BY priority DESC, age)
    )
    SELECT array_agg(kept.age ORDER BY new.ordinality) INTO seqs FROM new LEFT JOIN kept ON kept.age = new.age;
    RETURN seqs;
END $$;

CREATE FUNCTION shunter_settle(
    verdicts shunter_verdict[], OUT stale bigint[], OUT overruled bigint[], OUT freed_subjects text[]
) LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_nestloop = off AS $$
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
    SELECT array_agg(seq), bool_or(action IN ('lost', 'released', 'retried')) INTO seqs, any_returns FROM unnest(verdicts);
    SELECT array_agg(name) FILTER (WHERE holds_on_failure), array_agg(name) FILTER (WHERE has_on_end)
    INTO holding_trains, trains_with_on_end FROM shunter_trains WHERE name IS NOT NULL;

    IF any_returns THEN
        WITH back AS (
            UPDATE shunter_queue q SET
                stage = CASE WHEN v.due_in > 0 THEN 1 ELSE CASE WHEN q.losses + (v.action = 'lost')::integer >= 2 THEN 4 ELSE 2 END END,
                due_at = moment + v.due_in,
                failures = q.failures + (v.action = 'retried')::integer,
                losses = q.losses + (v.action = 'lost')::integer
            FROM unnest(verdicts) v
            WHERE q.seq = ANY(seqs) AND q.seq = v.seq AND q.attempt = v.attempt AND q.stage + 0 = v.stage AND v.action IN ('lost', 'released', 'retried') AND NOT q.cancel_requested
            RETURNING v.*, q.started_at, q.worker
        ), recorded AS (
            INSERT INTO shunter_attempts (seq, attempt, action, started_at, finished_at, worker, error_code, error_message, error_type, error_text, error_traceback)
            SELECT seq, attempt, action, started_at, moment, worker, error_code, error_message, error_type, error_text, error_traceback FROM back
        )
        SELECT array_agg(seq) INTO returned FROM back;
    END IF;

    WITH gone AS (
        DELETE FROM shunter_queue q USING unnest(verdicts) v
        WHERE q.seq = ANY(seqs) AND q.seq = v.seq AND q.attempt = v.attempt AND q.stage + 0 = v.stage
        RETURNING v.*, q.rank, q.due_at, q.started_at, q.holds, q.subject_key, q.worker,
            CASE WHEN v.action IN ('lost', 'released', 'retried') THEN 'cancelled' WHEN v.action IN ('cancelled', 'failed', 'succeeded') THEN v.action END AS state
    ), ended AS (
        INSERT INTO shunter_outcomes (seq, train, state, attempt, started_at, finished_at, closed_at, worker, output,
            error_code, error_message, error_type, error_text, error_traceback)
        SELECT seq, train, state, attempt, started_at, moment, CASE WHEN state <> 'failed' THEN moment END, worker,
            output, error_code, error_message, error_type, error_text, error_traceback
        FROM gone WHERE state IS NOT NULL
    ), owed AS (
        INSERT INTO shunter_endings (seq, train, due_at, tries)
        SELECT seq, train, moment, 0 FROM gone
        WHERE trains_with_on_end IS NOT NULL AND train = ANY(trains_with_on_end) AND state IS NOT NULL
    ), held AS (
        INSERT INTO shunter_queue (seq, rank, due_at, attempt, failures, losses, stage, holds, cancel_requested,
            direct, train, subject_key)
        SELECT seq, rank, due_at, attempt, 0, 0, 6, true, false, false, train, subject_key
        FROM gone WHERE holding_trains IS NOT NULL AND train = ANY(holding_trains) AND holds AND state = 'failed'
    )
    SELECT array_agg(seq), array_agg(seq) FILTER (WHERE action IN ('lost', 'released', 'retried')),
        array_agg(seq) FILTER (WHERE action = 'discarded'), array_agg(seq) FILTER (WHERE stage = 0),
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

-- The statement after the lock takes a fresh snapshot, so it sees every job that a claim has parked.
CREATE FUNCTION shunter_unpark(subjects text[]) RETURNS void LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_hashjoin = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(6001140298380825089);
    UPDATE shunter_queue SET stage = 2
    WHERE seq = ANY(ARRAY(SELECT coalesce(
        (SELECT holder.seq FROM shunter_queue holder WHERE holder.subject_key = subject AND holder.holds),
        (SELECT line.seq FROM shunter_queue line WHERE line.subject_key = subject AND line.stage + 0 IN (2, 3)
         ORDER BY line.rank LIMIT 1)) FROM unnest(subjects) subject)) AND stage + 0 = 3;
END $$;

-- Claims take turns under one lock. That is what makes subjects, `concurrency` and `rate` exact on any number
-- of workers. Whatever else takes a waiting job out of the queue holds the same lock.
CREATE FUNCTION shunter_claim(
    claimant text, known text[], slots integer, takes_suspect boolean,
    OUT started shunter_queue[], OUT ask_again_at float8
) LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_hashjoin = off AS $$
DECLARE
    moment float8;
    source smallint := 2;
    span integer := slots;  -- how many jobs a round looks at
    effort integer := 0;
    names text[];
    rooms bigint[];
    heads bigint[];  -- starting there spares a second walk over the dead index entries in front
    any_rated boolean;
    horizon bigint;
    seen integer;
    seen_bytes bigint;
    bytes_left bigint := 4194304;
    starting tid[];
    parking bigint[];
    round_started shunter_queue[];
BEGIN
    PERFORM pg_advisory_xact_lock(6001140298380825089);
    moment := date_part('epoch', clock_timestamp());

    SELECT due_at INTO ask_again_at FROM shunter_queue WHERE stage + 0 = 1 ORDER BY due_at LIMIT 1;
    IF ask_again_at <= moment THEN
        UPDATE shunter_queue SET stage = CASE WHEN losses >= 2 THEN 4 ELSE 2 END WHERE seq = ANY(ARRAY(
            SELECT seq FROM shunter_queue WHERE stage + 0 = 1 AND due_at <= moment ORDER BY due_at LIMIT 10000));
        SELECT due_at INTO ask_again_at FROM shunter_queue WHERE stage + 0 = 1 ORDER BY due_at LIMIT 1;
        IF ask_again_at <= moment THEN
            RETURN;  -- those still to be made due may outrank all others
        END IF;
    END IF;

    IF takes_suspect AND EXISTS (SELECT FROM shunter_queue WHERE stage = 4) THEN
        source := 4;
        span := 1;
    END IF;

    LOOP
        SELECT array_agg(name) FILTER (WHERE room > 0), array_agg(room) FILTER (WHERE room > 0),
            array_agg(head) FILTER (WHERE room > 0),
            bool_or(rate_room IS NOT NULL), least(ask_again_at, min(rate_frees_at) FILTER (WHERE rate_room <= 0))
        INTO names, rooms, heads, any_rated, ask_again_at
        FROM (SELECT *, least(slots, concurrency_room, rate_room) AS room
              FROM (
        WITH headed AS MATERIALIZED (
            SELECT t.*, (
                SELECT w.rank FROM shunter_queue w WHERE w.stage = source AND w.train = t.name ORDER BY w.rank LIMIT 1
            ) AS head
            FROM shunter_trains t WHERE NOT t.paused AND t.name = ANY(known))
        SELECT t.name,
            CASE WHEN t.concurrency IS NOT NULL THEN t.concurrency - (
                SELECT count(*) FROM shunter_queue r
                WHERE r.stage = 5 AND r.train = t.name AND NOT r.direct) END AS concurrency_room,
            CASE WHEN t.rate_count IS NOT NULL
                THEN t.rate_count - (SELECT coalesce(sum(s.count), 0) FROM shunter_starts s WHERE s.train = t.name AND s.at > moment - t.rate_seconds) END AS rate_room,
            CASE WHEN t.rate_count IS NOT NULL THEN (SELECT min(s.at) FROM shunter_starts s WHERE s.train = t.name AND s.at > moment - t.rate_seconds) + t.rate_seconds END AS rate_frees_at,
            t.head
        FROM headed t WHERE t.head IS NOT NULL) lane OFFSET 0) lane;

        -- With many trains, a few jobs of each tell how far into any one of them this round can reach.
        horizon := NULL;
        IF cardinality(names) > 3 THEN
            SELECT sample.rank INTO horizon FROM unnest(names, heads) lane (name, head), LATERAL (
                SELECT q.rank FROM shunter_queue q WHERE q.stage = source AND q.train = name AND q.rank >= head
                ORDER BY q.rank LIMIT 2 * span / cardinality(names) + 1
            ) sample ORDER BY sample.rank OFFSET span - 1 LIMIT 1;
        END IF;
        horizon := coalesce(horizon, 9223372036854775807);

        seen := 0;
        IF names IS NOT NULL THEN
            WITH candidate AS MATERIALIZED (
                SELECT c.*, c.subject_key IS NULL OR c.seq = coalesce(
        (SELECT holder.seq FROM shunter_queue holder WHERE holder.subject_key = c.subject_key AND holder.holds),
        (SELECT line.seq FROM shunter_queue line WHERE line.subject_key = c.subject_key AND line.stage + 0 IN (2, 3)
         ORDER BY line.rank LIMIT 1)) AS may_start
                FROM (
                    SELECT q.*, lane.ordinality AS lane, lane.room
                    FROM unnest(names, rooms, heads) WITH ORDINALITY lane (name, room, head), LATERAL (
                        SELECT ctid AS address, seq, rank, subject_key, bulk FROM shunter_queue
                        WHERE stage = source AND train = lane.name AND rank BETWEEN lane.head AND horizon
                        ORDER BY rank LIMIT span
                    ) q ORDER BY q.rank LIMIT span
                ) c
            )
            SELECT count(*), sum(bulk), ARRAY(SELECT seq FROM candidate WHERE NOT may_start), ARRAY(
                SELECT address FROM (
                    SELECT address, rank, room, row_number() OVER (PARTITION BY lane ORDER BY rank) AS place
                    FROM candidate WHERE may_start
                ) placed WHERE place <= room ORDER BY rank LIMIT slots)
            INTO seen, seen_bytes, parking, starting FROM candidate;

            IF seen_bytes IS NOT NULL THEN
                SELECT array_agg(address), bytes_left - coalesce(sum(bulk), 0) INTO starting, bytes_left FROM (
                    SELECT ctid AS address, bulk, sum(bulk) OVER (ORDER BY rank) - coalesce(bulk, 0) AS ahead
                    FROM shunter_queue WHERE ctid = ANY(starting)
                ) weighed WHERE coalesce(ahead, 0) < bytes_left;
            END IF;
            IF cardinality(parking) > 0 THEN
                UPDATE shunter_queue SET stage = 3 WHERE seq = ANY(parking);
            END IF;
            WITH begun AS (
                UPDATE shunter_queue q SET stage = 5, worker = claimant, attempt = attempt + 1,
                    started_at = moment, holds = subject_key IS NOT NULL
                WHERE ctid = ANY(starting) RETURNING q AS job, rank
            )
            SELECT array_agg(job ORDER BY rank) INTO round_started FROM begun;
            started := started || round_started;
            slots := slots - coalesce(cardinality(round_started), 0);

            IF any_rated AND round_started IS NOT NULL THEN
                PERFORM shunter_record_starts(round_started, moment);
                seen := span;  -- one more round learns when the rate has room again
            END IF;
        END IF;

        EXIT WHEN slots = 0 OR (source = 2 AND seen < span AND bytes_left > 0);
        effort := effort + span;
        IF effort >= 10000 OR bytes_left <= 0 THEN
            ask_again_at := moment;
            EXIT;
        END IF;
        span := greatest(slots, least(2 * span, 10000 / 2));
        source := 2;
    END LOOP;
END $$;

CREATE FUNCTION shunter_record_starts(started shunter_queue[], moment float8) RETURNS void
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_hashjoin = off AS $$
DECLARE
    rated record;
BEGIN
    FOR rated IN
        SELECT t.name, t.rate_seconds, count(*) AS begun
        FROM unnest(started) job JOIN shunter_trains t ON t.name = job.train AND t.rate_count IS NOT NULL GROUP BY t.name
    LOOP
        DELETE FROM shunter_starts WHERE train = rated.name AND at <= moment - rated.rate_seconds;
        INSERT INTO shunter_starts (train, at, count) VALUES (rated.name, moment, rated.begun)
        ON CONFLICT (train, at) DO UPDATE SET count = shunter_starts.count + excluded.count;
    END LOOP;
END $$;

CREATE FUNCTION shunter_read_claimed(started shunter_queue[]) RETURNS shunter_claimed[]
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off SET enable_hashjoin = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT (q.seq, j.id, q.train, j.input, q.attempt, q.failures, q.losses, q.holds, q.started_at - q.due_at,
            j.scheduled_at, j.principal, j.roles, j.traceparent)::shunter_claimed
        FROM unnest(started) q, LATERAL (
            SELECT id, input, scheduled_at, principal, roles, traceparent FROM shunter_jobs WHERE seq = q.seq OFFSET 0
        ) j);
END $$;

-- A procedure, so that it commits before it sends anything: a client that stalls cannot hold the queue's lock.
CREATE PROCEDURE shunter_exchange(
    verdicts shunter_verdict[], claimant text, known text[], slots integer, takes_suspect boolean,
    arrivals shunter_new_job[],
    INOUT stale bigint[], INOUT overruled bigint[], INOUT claimed shunter_claimed[], INOUT due_in float8,
    INOUT arrived bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    settled record;
    claim record;
BEGIN
    IF cardinality(arrivals) > 0 THEN
        arrived := shunter_insert_jobs(arrivals);
    END IF;
    IF claimant IS NULL THEN
        PERFORM pg_advisory_xact_lock(6001140298380825089);  -- these verdicts may be on jobs that a claim could take
    END IF;
    IF cardinality(verdicts) > 0 THEN
        settled := shunter_settle(verdicts);
        stale := settled.stale;
        overruled := settled.overruled;
        IF settled.freed_subjects IS NOT NULL THEN
            PERFORM shunter_unpark(settled.freed_subjects);
        END IF;
    END IF;
    IF slots > 0 THEN
        claim := shunter_claim(claimant, known, slots, takes_suspect);
        due_in := claim.ask_again_at - date_part('epoch', clock_timestamp());
        IF claim.started IS NOT NULL THEN
            COMMIT;
            claimed := shunter_read_claimed(claim.started);
        END IF;
    END IF;
END $$;
