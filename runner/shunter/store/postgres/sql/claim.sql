-- Claims take turns under one lock. That is what makes subjects, `concurrency` and `rate` exact on any number
-- of workers. Whatever else takes a waiting job out of the queue holds the same lock.
CREATE FUNCTION shunter_claim(
    claimant text, known text[], slots integer, takes_suspect boolean,
    OUT started shunter_queue[], OUT ask_again_at float8
) LANGUAGE plpgsql {INDEX_LOOKUPS} AS $$
DECLARE
    moment float8;
    source smallint := {READY};
    span integer := slots;  -- how many jobs a round looks at
    effort integer := 0;
    names text[];
    rooms bigint[];
    heads bigint[];  -- starting there spares a second walk over the dead index entries in front
    any_rated boolean;
    horizon bigint;
    seen integer;
    seen_bytes bigint;
    bytes_left bigint := {CLAIM_BYTES};
    starting tid[];
    parking bigint[];
    round_started shunter_queue[];
BEGIN
    PERFORM pg_advisory_xact_lock({QUEUE_LOCK});
    moment := date_part('epoch', clock_timestamp());

    SELECT due_at INTO ask_again_at FROM shunter_queue WHERE {IS_FUTURE} ORDER BY due_at LIMIT 1;
    IF ask_again_at <= moment THEN
        UPDATE shunter_queue SET stage = {due_stage[losses]} WHERE seq = ANY(ARRAY(
            SELECT seq FROM shunter_queue WHERE {IS_FUTURE} AND due_at <= moment ORDER BY due_at LIMIT {CLAIM_EFFORT}));
        SELECT due_at INTO ask_again_at FROM shunter_queue WHERE {IS_FUTURE} ORDER BY due_at LIMIT 1;
        IF ask_again_at <= moment THEN
            RETURN;  -- those still to be made due may outrank all others
        END IF;
    END IF;

    IF takes_suspect AND EXISTS (SELECT FROM shunter_queue WHERE stage = {SUSPECT}) THEN
        source := {SUSPECT};
        span := 1;
    END IF;

    LOOP
        SELECT array_agg(name) FILTER (WHERE room > 0), array_agg(room) FILTER (WHERE room > 0),
            array_agg(head) FILTER (WHERE room > 0),
            bool_or(rate_room IS NOT NULL), least(ask_again_at, min(rate_frees_at) FILTER (WHERE rate_room <= 0))
        INTO names, rooms, heads, any_rated, ask_again_at
        FROM (SELECT *, least(slots, concurrency_room, rate_room) AS room
              FROM ({lanes[source,moment,= ANY(known)]}) lane OFFSET 0) lane;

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
                SELECT c.*, c.subject_key IS NULL OR c.seq = {head_of[c.subject_key]} AS may_start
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
                UPDATE shunter_queue SET stage = {PARKED} WHERE seq = ANY(parking);
            END IF;
            WITH begun AS (
                UPDATE shunter_queue q SET stage = {RUNNING}, worker = claimant, attempt = attempt + 1,
                    started_at = moment, holds = subject_key IS NOT NULL,
                    id = coalesce(id, (SELECT j.id FROM shunter_jobs j WHERE j.seq = q.seq))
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

        EXIT WHEN slots = 0 OR (source = {READY} AND seen < span AND bytes_left > 0);
        effort := effort + span;
        IF effort >= {CLAIM_EFFORT} OR bytes_left <= 0 THEN
            ask_again_at := moment;
            EXIT;
        END IF;
        span := greatest(slots, least(2 * span, {CLAIM_EFFORT} / 2));
        source := {READY};
    END LOOP;
END $$;

CREATE FUNCTION shunter_record_starts(started shunter_queue[], moment float8) RETURNS void
LANGUAGE plpgsql {INDEX_LOOKUPS} AS $$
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
