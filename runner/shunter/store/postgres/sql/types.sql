-- These three are the tuples of records.py, field for field.

CREATE TYPE shunter_new_job AS (
    id uuid, train text, input bytea, principal text, roles text, priority smallint, scheduled_at float8,
    delay float8, idempotency_key bytea, origin text, parent_id uuid, traceparent text, requeued_from uuid,
    subject_key text, stage smallint, worker text, seq bigint, model bigint
);

CREATE TYPE shunter_claimed AS (
    seq bigint, id uuid, train text, attempt integer, claimed_at float8, input bytea, failures integer,
    losses smallint, keyed boolean, waited float8, scheduled_at float8, principal text, roles text, traceparent text,
    rank bigint, model bigint, created_at float8
);

CREATE TYPE shunter_verdict AS (
    seq bigint, id uuid, train text, attempt integer, claimed_at float8, stage smallint, action text, output bytea,
    error_code text, error_message text, error_type text, error_text text, error_traceback text, due_in float8
);

-- One train's due jobs during a claim: the rank to go on from, how many more its limits allow, and how many it got.
CREATE TYPE shunter_lane AS (name text, head bigint, room bigint, served bigint);

-- What a lane may take in one round: so many jobs, with a rank from `head` on and under `below`.
CREATE TYPE shunter_share AS (name text, head bigint, below bigint, quota bigint);

CREATE TYPE shunter_place AS (train text, rank bigint);
