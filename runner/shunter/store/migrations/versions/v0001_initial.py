"""The schema of 0.1.0. This migration never changes."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.util import await_

revision = "0001"
down_revision = None

SEQ = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_tables()
    if op.get_bind().dialect.name == "sqlite":
        op.execute("INSERT INTO sqlite_sequence (name, seq) VALUES ('shunter_jobs', 0)")
        return
    # The queue's rows live for moments, so it is vacuumed by how many died, not by its size.
    op.execute("""ALTER TABLE shunter_queue SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000,
        autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)""")
    op.execute("ALTER INDEX shunter_queue_pkey SET (fillfactor = 45)")  # room for the entry that a claim adds
    # The default compression takes several times as long as everything else about a large input.
    op.execute("""DO $$ BEGIN
        ALTER TABLE shunter_jobs ALTER input SET COMPRESSION lz4;
        ALTER TABLE shunter_outcomes ALTER output SET COMPRESSION lz4;
        ALTER TABLE shunter_junctions ALTER result SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL; END $$""")
    driver = op.get_bind().connection.driver_connection
    assert driver is not None
    routines = Path(__file__).with_name("v0001_routines.sql").read_text("utf-8")
    await_(driver.execute(routines))  # SQLAlchemy takes one statement at a time


def _index(name: str, table: str, columns: list[Any], where: str | None = None, unique: bool = False) -> None:
    condition = sa.text(where) if where else None
    op.create_index(name, table, columns, unique=unique, postgresql_where=condition, sqlite_where=condition)


def _create_tables() -> None:
    op.create_table(
        "shunter_jobs",
        sa.Column("seq", SEQ, nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("scheduled_at", sa.Double(), nullable=False),
        sa.Column("priority", sa.SmallInteger(), nullable=False),
        sa.Column("train", NAME, nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("principal", NAME, nullable=True),
        sa.Column("roles", sa.Text(), nullable=True),
        sa.Column("subject_key", NAME, nullable=True),
        sa.Column("idempotency_key", sa.LargeBinary(), nullable=True),
        sa.Column("parent_id", sa.Uuid(), nullable=True),
        sa.Column("requeued_from", sa.Uuid(), nullable=True),
        sa.Column("traceparent", sa.Text(), nullable=True),
        sa.Column("input", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("seq"),
        sqlite_autoincrement=True,
    )
    _index("shunter_jobs_created", "shunter_jobs", [sa.literal_column("(seq >> 13)"), "created_at"])
    _index("shunter_jobs_id", "shunter_jobs", ["id"], unique=True)
    _index(
        "shunter_jobs_idempotency",
        "shunter_jobs",
        ["idempotency_key"],
        where="idempotency_key IS NOT NULL",
        unique=True,
    )
    _index("shunter_jobs_owner", "shunter_jobs", ["principal", "seq"], where="parent_id IS NULL")
    _index("shunter_jobs_parent", "shunter_jobs", ["parent_id", "seq"], where="parent_id IS NOT NULL")
    _index("shunter_jobs_subject", "shunter_jobs", ["subject_key", "seq"], where="subject_key IS NOT NULL")
    _index("shunter_jobs_train", "shunter_jobs", ["train", "seq"])
    op.create_table(
        "shunter_queue",
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("rank", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("losses", sa.SmallInteger(), nullable=False),
        sa.Column("stage", sa.SmallInteger(), nullable=False),
        sa.Column("holds", sa.Boolean(), nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("direct", sa.Boolean(), nullable=False),
        sa.Column("train", NAME, nullable=False),
        sa.Column("subject_key", NAME, nullable=True),
        sa.Column("worker", NAME, nullable=True),
        sa.Column("bulk", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    _index("shunter_queue_cancel", "shunter_queue", ["worker"], where="cancel_requested")
    _index("shunter_queue_future", "shunter_queue", ["due_at"], where="stage + 0 = 1")
    _index("shunter_queue_holder", "shunter_queue", ["subject_key"], where="holds", unique=True)
    _index(
        "shunter_queue_line",
        "shunter_queue",
        ["subject_key", "rank"],
        where="subject_key IS NOT NULL AND stage + 0 IN (2, 3)",
    )
    _index("shunter_queue_stage", "shunter_queue", ["stage", "train", "rank"])
    op.create_table(
        "shunter_outcomes",
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("error_type", sa.Text(), nullable=True),
        sa.Column("error_text", sa.Text(), nullable=True),
        sa.Column("error_traceback", sa.Text(), nullable=True),
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("closed_at", sa.Double(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("train", NAME, nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("requeued_as", sa.Uuid(), nullable=True),
        sa.Column("output", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    _index("shunter_outcomes_error", "shunter_outcomes", ["error_code", "seq"], where="error_code IS NOT NULL")
    _index("shunter_outcomes_retention", "shunter_outcomes", ["state", "closed_at"])
    _index("shunter_outcomes_state", "shunter_outcomes", ["state", "seq"], where="state <> 'succeeded'")
    _index("shunter_outcomes_train", "shunter_outcomes", ["train", "state", "seq"], where="state <> 'succeeded'")
    op.create_table(
        "shunter_attempts",
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("error_type", sa.Text(), nullable=True),
        sa.Column("error_text", sa.Text(), nullable=True),
        sa.Column("error_traceback", sa.Text(), nullable=True),
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("seq", "attempt"),
    )
    op.create_table(
        "shunter_junctions",
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("name", NAME, nullable=False),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("result", sa.LargeBinary(), nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("error_text", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("seq", "attempt", "name", "occurrence"),
    )
    op.create_table(
        "shunter_progress",
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("done", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_table(
        "shunter_endings",
        sa.Column("seq", SEQ, autoincrement=False, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("tries", sa.Integer(), nullable=False),
        sa.Column("train", NAME, nullable=False),
        sa.Column("worker", NAME, nullable=True),
        sa.PrimaryKeyConstraint("seq"),
    )
    _index("shunter_endings_due", "shunter_endings", ["due_at"])
    _index("shunter_endings_worker", "shunter_endings", ["worker"], where="worker IS NOT NULL")
    op.create_table(
        "shunter_trains",
        sa.Column("name", NAME, nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=True),
        sa.Column("rate_count", sa.Integer(), nullable=True),
        sa.Column("rate_seconds", sa.Double(), nullable=True),
        sa.Column("at_most_once", sa.Boolean(), nullable=False),
        sa.Column("holds_on_failure", sa.Boolean(), nullable=False),
        sa.Column("has_on_end", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "shunter_starts",
        sa.Column("train", NAME, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("train", "at"),
    )
    op.create_table(
        "shunter_workers",
        sa.Column("id", NAME, nullable=False),
        sa.Column("trains", sa.Text(), nullable=False),
        sa.Column("slots", sa.Integer(), nullable=False),
        sa.Column("lease", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("renewed_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "shunter_reservations",
        sa.Column("idempotency_key", sa.LargeBinary(), nullable=False),
        sa.Column("worker", NAME, nullable=False),
        sa.PrimaryKeyConstraint("idempotency_key"),
    )
    op.create_table(
        "shunter_schedules",
        sa.Column("name", NAME, nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("mark", sa.Double(), nullable=False),
        sa.Column("last_run_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "shunter_duties",
        sa.Column("name", NAME, nullable=False),
        sa.Column("worker", NAME, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "shunter_throughput",
        sa.Column("minute", sa.Integer(), nullable=False),
        sa.Column("train", NAME, nullable=False),
        sa.Column("succeeded", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("retried", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "train"),
    )
    op.create_table(
        "shunter_sessions",
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_token", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
