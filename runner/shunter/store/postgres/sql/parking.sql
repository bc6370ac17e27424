-- A job that is not the head of its subject is parked, and whatever takes a job out of the queue unparks the next.
--
-- Parking takes a key-share lock on the head. The head's removal therefore either comes first, and the job is not
-- parked, or waits for this commit, and then sees the parked job. Parking itself never waits for a lock.

-- Parks what it can of each share's jobs, and of `span` more in all. False if that was fewer than `expected`, or if a
-- job has become ready: the claim should then be made again shortly.
CREATE FUNCTION shunter_park(shares shunter_share[], span integer, expected integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    parking bigint[];
    parked_heads bigint[];
BEGIN
    SELECT array_agg(own.seq), array_agg(DISTINCT head.seq) FILTER (WHERE head.stage = {PARKED})
    INTO parking, parked_heads
    FROM (
        SELECT q.seq, {head_of[q.subject_key]} AS head
        FROM unnest(shares) share, LATERAL (
            SELECT seq, subject_key FROM shunter_queue WHERE {IN_SHARE} AND share.stage = {READY}
            ORDER BY {IN_LANE_ORDER} LIMIT share.quota + span / cardinality(shares)
        ) q WHERE q.subject_key IS NOT NULL OFFSET 0
    ) seen, LATERAL (
        SELECT seq, stage FROM shunter_queue WHERE seq = seen.head AND seen.head <> seen.seq FOR KEY SHARE SKIP LOCKED
    ) head, LATERAL (
        SELECT seq FROM shunter_queue WHERE seq = seen.seq AND head.seq IS NOT NULL AND stage + 0 = {READY}
        FOR NO KEY UPDATE SKIP LOCKED
    ) own;

    UPDATE shunter_queue SET stage = {PARKED} WHERE seq = ANY(parking);
    IF parked_heads IS NOT NULL THEN  -- an unparking had to pass over them, because they were locked
        UPDATE shunter_queue SET stage = {READY} WHERE seq = ANY(ARRAY(
            SELECT seq FROM shunter_queue WHERE seq = ANY(parked_heads) AND stage + 0 = {PARKED}
            FOR NO KEY UPDATE SKIP LOCKED));
    END IF;
    RETURN coalesce(cardinality(parking), 0) >= expected AND parked_heads IS NULL;
END $$;

-- The first in line is locked even if it is not parked, so that a cancel of it cannot pass unseen. To make a job ready
-- too early is harmless, because the claim checks every job against the head of its subject.
CREATE FUNCTION shunter_unpark(subjects text[], may_wait boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF may_wait THEN
        UPDATE shunter_queue SET stage = {READY} WHERE stage + 0 = {PARKED} AND seq = ANY(ARRAY(
            SELECT ({first_in_line[subject]} FOR NO KEY UPDATE) FROM unnest(subjects) subject));
    ELSE
        UPDATE shunter_queue SET stage = {READY} WHERE stage + 0 = {PARKED} AND seq = ANY(ARRAY(
            SELECT ({first_in_line[subject]} FOR NO KEY UPDATE SKIP LOCKED)
            FROM (SELECT DISTINCT unnest(subjects) AS subject) subjects));
    END IF;
END $$;
