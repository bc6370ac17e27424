-- Starts up to `slots` due jobs: by priority, then the trains in turn (in the order of `known`), then by age.
--
-- Claims share no lock. Each locks the rows that it takes and skips those that others have locked, so any number of
-- them reach their commits together and share a flush. Two claims that start different jobs of one subject meet at
-- the unique index on holders, where the second fails and is made again.
CREATE FUNCTION shunter_claim(
    claimant text, known text[], models bigint[], floors bigint[], slots integer, takes_suspect boolean,
    OUT claimed shunter_claimed[], OUT due_in float8, OUT search_time float8
) LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    now float8 := shunter_now() + date_part('epoch', began - statement_timestamp());
    ask_again_at float8;
    source smallint := {READY};
    out_of_line record;
    some_still_to_make_due boolean := false;
    lanes shunter_lane[];
    limited text[];
    limits record;
    shares shunter_share[];
    started shunter_claimed[];
    passed_over shunter_place[];
    span integer := 0;  -- how far ahead parking looks
    bytes_left bigint := {CLAIM_BYTES};
BEGIN
    SELECT (SELECT due_at FROM shunter_queue WHERE {IS_FUTURE} ORDER BY due_at LIMIT 1) AS earliest,
        EXISTS (SELECT FROM shunter_queue WHERE stage IN ({SUSPECT}, {UNREADABLE})) AS any_set_aside
    INTO out_of_line;
    ask_again_at := out_of_line.earliest;
    IF ask_again_at <= now THEN
        ask_again_at := shunter_make_due(known, slots, now);
        some_still_to_make_due := coalesce(ask_again_at <= now, false);
    END IF;
    IF out_of_line.any_set_aside THEN
        PERFORM shunter_take_back_unreadable(known, models, slots);
        source := CASE WHEN takes_suspect THEN {SUSPECT} ELSE {READY} END;
    END IF;

    LOOP
        -- Below a floor, only higher priorities are searched. See floors.py.
        SELECT array_agg((name, head, slots, 0)::shunter_lane), array_agg(name) FILTER (WHERE is_limited)
        INTO lanes, limited FROM (
            SELECT t.name, t.max_running IS NOT NULL OR t.rate_count IS NOT NULL AS is_limited, (
                SELECT rank FROM (VALUES (0, floor >> 56 << 56), (coalesce(floor, 0), {LAST_RANK})) part (low, high),
                LATERAL (
                    SELECT rank FROM shunter_queue
                    WHERE stage = source AND train = t.name AND rank >= low AND rank < high ORDER BY rank LIMIT 1
                ) first LIMIT 1
            ) AS head
            FROM (SELECT unnest(known), unnest(CASE WHEN source = {READY} THEN floors END)) own (name, floor),
                LATERAL (SELECT * FROM shunter_trains WHERE name = own.name AND NOT paused OFFSET 0) t
            OFFSET 0
        ) lane WHERE head IS NOT NULL;
        IF limited IS NOT NULL THEN
            limits := shunter_apply_limits(lanes, limited, source, now);
            lanes := nullif(limits.lanes, ARRAY[]::shunter_lane[]);
            ask_again_at := least(ask_again_at, limits.ask_again_at);
        END IF;
        EXIT WHEN source = {READY} OR lanes IS NOT NULL;
        source := {READY};
    END LOOP;
    search_time := date_part('epoch', clock_timestamp() - began);
    IF source = {SUSPECT} THEN  -- it runs alone, so nothing is claimed with it
        slots := 1;
        ask_again_at := now + {SHORTLY};
    END IF;

    FOR round IN 1..{MOST_ROUNDS} LOOP
        EXIT WHEN coalesce(cardinality(lanes), 0) = 0;
        IF cardinality(lanes) = 1 THEN
            shares[1] := ((lanes[1]).name, (lanes[1]).head, {LAST_RANK}, least(slots, (lanes[1]).room));
        ELSE
            shares := shunter_share_slots(lanes, slots);
        END IF;

        WITH locked AS MATERIALIZED (
            SELECT *, sum(bulk) FILTER (WHERE may_start) OVER (ROWS UNBOUNDED PRECEDING) AS bytes FROM (
                SELECT q.*, share.name, q.subject_key IS NULL OR q.holds
                    OR {may_take_subject[q,some_still_to_make_due,now]} AS may_start
                FROM unnest(shares) share, LATERAL (
                    SELECT ctid AS address, seq, rank, subject_key, holds, bulk FROM shunter_queue
                    WHERE stage = source AND train = share.name AND rank >= share.head AND rank < share.below
                    ORDER BY rank LIMIT share.quota FOR NO KEY UPDATE SKIP LOCKED
                ) q OFFSET 0
            ) candidate
        ), begun AS (
            UPDATE shunter_queue q SET stage = {RUNNING}, worker = claimant, attempt = attempt + 1, started_at = now,
                holds = q.subject_key IS NOT NULL, id = j.id
            FROM locked, LATERAL (SELECT * FROM shunter_jobs WHERE seq = locked.seq OFFSET 0) j
            WHERE q.ctid = locked.address AND may_start AND coalesce(bytes, 0) - coalesce(locked.bulk, 0) < bytes_left
            RETURNING (q.seq, j.id, q.train, q.attempt, now, j.input, q.failures, q.losses, q.holds,
                greatest(now - q.due_at, 0), j.scheduled_at, j.principal, j.roles, j.traceparent, q.rank, j.model,
                j.created_at
            )::shunter_claimed AS job
        )
        SELECT ARRAY(SELECT job FROM begun), array_agg((name, rank)::shunter_place) FILTER (WHERE NOT may_start),
            bytes_left - coalesce(max(bytes), 0)
        INTO started, passed_over, bytes_left FROM locked;

        claimed := CASE WHEN round = 1 THEN started ELSE claimed || started END;
        slots := slots - cardinality(started);
        IF passed_over IS NOT NULL THEN
            span := least(greatest(4 * span, 2 * cardinality(passed_over) + cardinality(started)), {MOST_PARKED_AT_ONCE});
            IF NOT shunter_park(shares, span / cardinality(shares) + cardinality(passed_over), cardinality(passed_over)) THEN
                ask_again_at := least(ask_again_at, now + {SHORTLY});
            END IF;
        END IF;
        EXIT WHEN slots = 0;
        IF bytes_left <= 0 OR round = {MOST_ROUNDS} THEN
            ask_again_at := now;
            EXIT;
        END IF;
        EXIT WHEN cardinality(lanes) = 1 AND cardinality(started) + coalesce(cardinality(passed_over), 0) < (shares[1]).quota;
        lanes := shunter_advance_lanes(lanes, shares, started, passed_over, source);
        shares := NULL;
    END LOOP;

    IF limited IS NOT NULL AND cardinality(claimed) > 0 THEN
        ask_again_at := least(ask_again_at, shunter_record_starts(claimed, limited, now));
    END IF;
    due_in := ask_again_at - now;
END $$;
