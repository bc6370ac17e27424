CREATE FUNCTION shunter_read_claimed(started shunter_queue[]) RETURNS shunter_claimed[]
LANGUAGE plpgsql {INDEX_LOOKUPS} AS $$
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
        PERFORM pg_advisory_xact_lock({QUEUE_LOCK});  -- these verdicts may be on jobs that a claim could take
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
