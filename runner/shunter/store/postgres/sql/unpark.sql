-- The statement after the lock takes a fresh snapshot, so it sees every job that a claim has parked.
CREATE FUNCTION shunter_unpark(subjects text[]) RETURNS void LANGUAGE plpgsql {INDEX_LOOKUPS} AS $$
BEGIN
    PERFORM pg_advisory_xact_lock({QUEUE_LOCK});
    UPDATE shunter_queue SET stage = {READY}
    WHERE seq = ANY(ARRAY(SELECT {head_of[subject]} FROM unnest(subjects) subject)) AND stage + 0 = {PARKED};
END $$;
