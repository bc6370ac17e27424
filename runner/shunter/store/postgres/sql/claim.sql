-- Starts up to `slots` due jobs: by priority, then the trains in turn (in the order of `known`), then by age.
--
-- Claims share no lock. Each locks the rows that it takes and skips those that others have locked, so any number of
-- them reach their commits together and share a flush. Two claims that start different jobs of one subject meet at
-- the unique index on holders, where the second fails and is made again.
CREATE FUNCTION shunter_claim(
    claimant text, known text[], models bigint[], floors bigint[], slots integer, takes_suspect boolean,
    OUT claimed shunter_claimed[], OUT due_in float8, OUT search_time float8
) LANGUAGE plpgsql {INDEX_LOOKUPS} AS $$
DECLARE
    began timestamptz := clock_timestamp();
    now float8 := shunter_now() + date_part('epoch', began - statement_timestamp());
    ask_again_at float8;
    source smallint := {READY};
    any_suspect boolean;
    any_unreadable boolean;
    some_still_to_make_due boolean := false;
    lanes shunter_lane[];
    lanes_before shunter_lane[];
    limited text[];
    limits record;
    priority integer;
    started shunter_claimed[];
    passed_over integer;
    span integer := 0;  -- how far ahead parking looks
    bytes_left bigint := {CLAIM_BYTES};
BEGIN
    SELECT (SELECT due_at FROM shunter_queue WHERE {IS_FUTURE} ORDER BY due_at LIMIT 1),
        takes_suspect AND EXISTS (SELECT FROM shunter_queue WHERE stage = {SUSPECT}),
        EXISTS (SELECT FROM shunter_queue WHERE stage = {UNREADABLE})
    INTO ask_again_at, any_suspect, any_unreadable;
    IF ask_again_at <= now THEN
        ask_again_at := shunter_make_due(known, slots, now);
        some_still_to_make_due := coalesce(ask_again_at <= now, false);
    END IF;
    IF any_unreadable THEN
        PERFORM shunter_take_back_unreadable(known, models, slots);
    END IF;
    IF any_suspect THEN
        source := {SUSPECT};
    END IF;

    LOOP
        -- Below a floor, only higher priorities are searched. See floors.py.
        SELECT array_agg((name, head, slots, 0)::shunter_lane ORDER BY turn), array_agg(name) FILTER (WHERE is_limited)
        INTO lanes, limited FROM (
            SELECT t.name, turn, t.max_running IS NOT NULL OR t.rate_count IS NOT NULL AS is_limited, (
                SELECT rank FROM (VALUES (0, floor >> 56 << 56), (coalesce(floor, 0), {LAST_RANK})) part (low, high),
                LATERAL (
                    SELECT rank FROM shunter_queue
                    WHERE stage = source AND train = t.name AND rank >= low AND rank < high ORDER BY rank LIMIT 1
                ) first LIMIT 1
            ) AS head
            FROM unnest(known, CASE WHEN source = {READY} THEN floors END) WITH ORDINALITY own (name, floor, turn),
                LATERAL (SELECT * FROM shunter_trains WHERE name = own.name AND NOT paused OFFSET 0) t
            OFFSET 0
        ) lane WHERE head IS NOT NULL;
        search_time := date_part('epoch', clock_timestamp() - began);
        IF limited IS NOT NULL THEN
            limits := shunter_apply_limits(lanes, limited, source, now);
            lanes := limits.lanes;
            ask_again_at := least(ask_again_at, limits.ask_again_at);
        END IF;
        EXIT WHEN source = {READY} OR cardinality(lanes) > 0;
        source := {READY};
    END LOOP;
    IF source = {SUSPECT} THEN  -- it runs alone, so nothing is claimed with it
        slots := 1;
        ask_again_at := now + {SHORTLY};
    END IF;

    -- A round shares the free slots among the lanes at the highest priority. Later rounds give out what is left.
    FOR round IN 1..{MOST_ROUNDS} LOOP
        EXIT WHEN coalesce(cardinality(lanes), 0) = 0;
        lanes_before := lanes;
        priority := CASE WHEN cardinality(lanes) = 1 THEN {LOWEST_PRIORITY} END;
        IF priority IS NULL THEN
            SELECT min(head) >> 56 INTO priority FROM unnest(lanes);
        END IF;

        WITH lane AS MATERIALIZED (
            SELECT name, head, room, served, ordinality AS turn, CASE WHEN head >> 56 <= priority
                THEN least(room, (slots + count(*) OVER whole - row_number() OVER whole) / count(*) OVER whole)
                ELSE 0 END AS quota
            FROM unnest(lanes) WITH ORDINALITY
            WINDOW whole AS (PARTITION BY head >> 56 <= priority ORDER BY served, ordinality
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
        ), locked AS MATERIALIZED (
            SELECT *, coalesce(sum(bulk) FILTER (WHERE may_start) OVER earlier, 0) < bytes_left AS fits FROM (
                SELECT q.*, turn, q.subject_key IS NULL OR q.holds
                    OR {may_take_subject[q,some_still_to_make_due,now]} AS may_start
                FROM lane, LATERAL (
                    SELECT ctid AS address, seq, rank, subject_key, holds, bulk FROM shunter_queue
                    WHERE stage = source AND train = lane.name AND rank >= lane.head AND rank < priority + 1::bigint << 56
                    ORDER BY rank LIMIT quota FOR NO KEY UPDATE SKIP LOCKED
                ) q OFFSET 0
            ) candidate
            WINDOW earlier AS (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ), begun AS (
            UPDATE shunter_queue q SET stage = {RUNNING}, worker = claimant, attempt = attempt + 1, started_at = now,
                holds = q.subject_key IS NOT NULL, id = j.id
            FROM locked, LATERAL (
                SELECT id, input, scheduled_at, principal, roles, traceparent, model, created_at
                FROM shunter_jobs WHERE seq = locked.seq OFFSET 0
            ) j
            WHERE q.ctid = locked.address AND may_start AND fits
            RETURNING (q.seq, j.id, q.train, q.attempt, now, j.input, q.failures, q.losses, q.holds,
                greatest(now - q.due_at, 0), j.scheduled_at, j.principal, j.roles, j.traceparent, q.rank, j.model,
                j.created_at
            )::shunter_claimed AS job
        ), tally AS MATERIALIZED (
            SELECT turn, count(*) AS seen, count(*) FILTER (WHERE may_start) AS taken, max(rank) AS last,
                sum(bulk) FILTER (WHERE may_start) AS bytes
            FROM locked GROUP BY turn
        )
        SELECT ARRAY(SELECT job FROM begun), sum(seen - taken), bytes_left - coalesce(sum(bytes), 0), ARRAY(
            SELECT (name, CASE WHEN coalesce(seen, 0) < quota THEN priority + 1::bigint << 56
                ELSE coalesce(last + 1, head) END, room - coalesce(taken, 0), served + coalesce(taken, 0))::shunter_lane
            FROM lane LEFT JOIN tally USING (turn) ORDER BY turn)
        INTO started, passed_over, bytes_left, lanes FROM tally;

        claimed := claimed || started;
        slots := slots - cardinality(started);
        IF passed_over > 0 THEN
            span := least(greatest(4 * span, 2 * passed_over + cardinality(started)), {MOST_PARKED_AT_ONCE});
            IF NOT shunter_park(lanes_before, span / cardinality(lanes_before) + passed_over, passed_over) THEN
                ask_again_at := least(ask_again_at, now + {SHORTLY});
            END IF;
        END IF;
        EXIT WHEN slots = 0;
        IF bytes_left <= 0 OR round = {MOST_ROUNDS} THEN
            ask_again_at := now;
            EXIT;
        END IF;
        EXIT WHEN cardinality(lanes) = 1 AND (lanes[1]).head >> 56 > {LOWEST_PRIORITY};

        lanes := ARRAY(
            SELECT (name, next.rank, room, served)::shunter_lane FROM unnest(lanes) WITH ORDINALITY lane, LATERAL (
                SELECT rank FROM shunter_queue WHERE stage = source AND train = lane.name AND rank >= lane.head
                ORDER BY rank LIMIT 1
            ) next WHERE room > 0 ORDER BY ordinality);
    END LOOP;

    IF limited IS NOT NULL AND cardinality(claimed) > 0 THEN
        ask_again_at := least(ask_again_at, shunter_record_starts(claimed, limited, now));
    END IF;
    due_in := ask_again_at - now;
END $$;
