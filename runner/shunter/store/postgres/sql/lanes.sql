-- A claim sees each train's due jobs as a lane, and gives out its free slots in rounds.

-- Shares the slots equally among the lanes at the highest priority. Those that have had the fewest get any odd ones.
CREATE FUNCTION shunter_share_slots(lanes shunter_lane[], slots integer) RETURNS shunter_share[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (name, head, (head >> 56) + 1 << 56, quota)::shunter_share FROM (
            SELECT name, head, least(room, (slots + count(*) OVER whole - row_number() OVER whole) / count(*) OVER whole)
            FROM unnest(lanes) WITH ORDINALITY WHERE head >> 56 = (SELECT min(head) >> 56 FROM unnest(lanes))
            WINDOW whole AS (ORDER BY served, ordinality ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
        ) share (name, head, quota) WHERE quota > 0);
END $$;

-- The lanes that still have a job and room for it after a round, each with its head on that job.
CREATE FUNCTION shunter_advance_lanes(
    lanes shunter_lane[], shares shunter_share[], started shunter_claimed[], passed_over shunter_place[], source smallint
) RETURNS shunter_lane[] LANGUAGE plpgsql SET enable_hashjoin = on SET enable_nestloop = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT (name, head, room, served)::shunter_lane FROM (
            SELECT lane.name, lane.room - coalesce(taken, 0) AS room, lane.served + coalesce(taken, 0) AS served, (
                SELECT rank FROM shunter_queue WHERE stage = source AND train = lane.name
                    AND rank >= CASE WHEN coalesce(seen, 0) < quota THEN below ELSE coalesce(last + 1, lane.head) END
                ORDER BY rank LIMIT 1
            ) AS head
            FROM unnest(lanes) WITH ORDINALITY lane LEFT JOIN unnest(shares) share USING (name) LEFT JOIN (
                SELECT name, count(*) AS seen, count(*) FILTER (WHERE begun) AS taken, max(rank) AS last FROM (
                    SELECT train, rank, true FROM unnest(started) UNION ALL SELECT *, false FROM unnest(passed_over)
                ) job (name, rank, begun) GROUP BY name
            ) tally USING (name) ORDER BY ordinality OFFSET 0
        ) advanced WHERE room > 0 AND head IS NOT NULL);
END $$;
