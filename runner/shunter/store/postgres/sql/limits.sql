-- Gives the lanes the room that `concurrency` and `rate` leave, and drops those that have none.
--
-- A limit is exact because only the claim that holds the train's lock may start its jobs, and it counts them after it
-- has taken the lock. A claim that cannot have the lock does not wait: it leaves the train and asks again shortly.
CREATE FUNCTION shunter_apply_limits(
    INOUT lanes shunter_lane[], limited text[], source smallint, moment float8, OUT ask_again_at float8
) LANGUAGE plpgsql AS $$
DECLARE
    with_room text[];
    locked text[];
BEGIN
    SELECT array_agg(name) FILTER (WHERE least(concurrency_room, rate_room) > 0),
        min(rate_frees_at) FILTER (WHERE rate_room <= 0)
    INTO with_room, ask_again_at FROM ({lanes[source,moment,= ANY(limited)]} OFFSET 0) lane;

    locked := ARRAY(
        SELECT name FROM shunter_trains WHERE name = ANY(with_room) AND CASE WHEN name = ANY(with_room)
            THEN pg_try_advisory_xact_lock(tableoid::integer, hashtext(coalesce(renamed_to, name))) END);
    IF cardinality(locked) < cardinality(with_room) THEN
        ask_again_at := least(ask_again_at, moment + {SHORTLY});
    END IF;

    -- A train's names share its room, so only the one with the oldest job is served in this claim.
    lanes := ARRAY(
        WITH counted AS MATERIALIZED (
            SELECT DISTINCT ON (real_name) name, least(concurrency_room, rate_room) AS room
            FROM ({lanes[source,moment,= ANY(locked)]}) lane ORDER BY real_name, head
        )
        SELECT (name, lane.head, coalesce(counted.room, lane.room), 0)::shunter_lane
        FROM unnest(lanes) WITH ORDINALITY lane LEFT JOIN counted USING (name)
        WHERE counted.room > 0 OR name <> ALL(limited) ORDER BY ordinality);
END $$;

-- Counts the claimed jobs against their trains' rates. Gives when to ask again, if any limit may have more room by then.
CREATE FUNCTION shunter_record_starts(claimed shunter_claimed[], limited text[], moment float8) RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    ready constant smallint := {READY};
    rated record;
BEGIN
    FOR rated IN
        SELECT t.name, t.rate_seconds, count(*) AS begun
        FROM unnest(claimed) job JOIN shunter_trains t ON t.name = job.train AND t.rate_count IS NOT NULL GROUP BY t.name
    LOOP
        DELETE FROM shunter_starts WHERE train = rated.name AND at <= moment - rated.rate_seconds;
        INSERT INTO shunter_starts (train, at, count) VALUES (rated.name, moment, rated.begun)
        ON CONFLICT (train, at) DO UPDATE SET count = shunter_starts.count + excluded.count;
    END LOOP;
    RETURN (
        SELECT min(CASE WHEN rate_room <= 0 THEN rate_frees_at
            WHEN least(concurrency_room, rate_room) > 0 THEN moment + {SHORTLY} END)
        FROM ({lanes[ready,moment,= ANY(limited)]} OFFSET 0) lane);
END $$;
