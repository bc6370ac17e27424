-- The tuples of records.py, field for field.

CREATE TYPE shunter_new_job AS (
    id uuid, train text, input bytea, principal text, roles text, priority smallint, scheduled_at float8,
    delay float8, idempotency_key bytea, origin text, parent_id uuid, traceparent text, requeued_from uuid,
    subject_key text, stage smallint, worker text, seq bigint, model bigint
);

CREATE TYPE shunter_claimed AS (
    seq bigint, id uuid, train text, input bytea, attempt integer, failures integer, losses smallint, keyed boolean,
    waited float8, scheduled_at float8, principal text, roles text, traceparent text
);

CREATE TYPE shunter_verdict AS (
    seq bigint, train text, attempt integer, stage smallint, action text, output bytea, error_code text,
    error_message text, error_type text, error_text text, error_traceback text, due_in float8
);
