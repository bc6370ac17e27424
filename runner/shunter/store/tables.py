"""The schema. Inputs and outcomes are written once; only the narrow queue table churns."""

from typing import Any
from uuid import UUID

from sqlalchemy import BigInteger, Double, Index, Integer, LargeBinary, MetaData, SmallInteger, Table, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from shunter.store.fragments import BLOCK_OF_JOB, IN_LINE, IS_FUTURE

metadata = MetaData()

_SEQ = BigInteger().with_variant(Integer, "sqlite")  # SQLite's row id is spelled INTEGER
_NAME = Text().with_variant(Text(collation="C"), "postgresql")  # compared byte for byte


class _Row(SQLModel, registry=registry(metadata=metadata)):
    """Keeps these tables apart from the user's."""


def _column(kind: Any, **options: Any) -> Any:
    return Field(sa_type=kind, **options)


def _job_seq() -> Any:
    return _column(_SEQ, primary_key=True, sa_column_kwargs={"autoincrement": False})


def _index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, postgresql_where=text(where), sqlite_where=text(where))


class JobRow(_Row, table=True):
    __tablename__ = "shunter_jobs"
    __table_args__ = (
        Index("shunter_jobs_id", "id", unique=True),
        Index("shunter_jobs_train", "train", "seq"),
        Index("shunter_jobs_created", text(BLOCK_OF_JOB), "created_at"),
        _index("shunter_jobs_owner", "principal", "seq", where="parent_id IS NULL"),
        _index("shunter_jobs_subject", "subject_key", "seq", where="subject_key IS NOT NULL"),
        _index("shunter_jobs_parent", "parent_id", "seq", where="parent_id IS NOT NULL"),
        _index("shunter_jobs_idempotency", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
        {"sqlite_autoincrement": True},
    )

    seq: int = _column(_SEQ, primary_key=True)  # the job's age
    id: UUID
    created_at: float = _column(Double)
    scheduled_at: float = _column(Double)
    priority: int = _column(SmallInteger)
    train: str = _column(_NAME)
    origin: str = _column(Text)
    principal: str | None = _column(_NAME)
    roles: str | None = _column(Text)
    subject_key: str | None = _column(_NAME)
    idempotency_key: bytes | None = _column(LargeBinary)  # a digest of principal, train and key
    parent_id: UUID | None
    requeued_from: UUID | None
    traceparent: str | None = _column(Text)
    input: bytes = _column(LargeBinary)


class QueueRow(_Row, table=True):
    __tablename__ = "shunter_queue"
    __table_args__ = (
        Index("shunter_queue_stage", "stage", "train", "rank"),
        _index("shunter_queue_future", "due_at", where=IS_FUTURE),
        _index("shunter_queue_line", "subject_key", "rank", where=f"subject_key IS NOT NULL AND {IN_LINE}"),
        _index("shunter_queue_holder", "subject_key", where="holds", unique=True),
        _index("shunter_queue_cancel", "worker", where="cancel_requested"),
    )

    seq: int = _job_seq()
    rank: int = _column(BigInteger)  # priority, then age: the lowest starts first
    due_at: float = _column(Double)
    started_at: float | None = _column(Double)
    attempt: int
    failures: int
    losses: int = _column(SmallInteger)
    stage: int = _column(SmallInteger)
    holds: bool  # it has started, and keeps its subject until it ends
    cancel_requested: bool
    direct: bool
    train: str = _column(_NAME)
    subject_key: str | None = _column(_NAME)
    worker: str | None = _column(_NAME)  # of its latest attempt
    bulk: int | None  # the bytes of its input, if that is large


class _AttemptColumns(_Row):
    started_at: float | None = _column(Double)
    finished_at: float = _column(Double)
    worker: str | None = _column(Text)
    error_code: str | None = _column(Text)
    error_message: str | None = _column(Text)
    error_type: str | None = _column(Text)
    error_text: str | None = _column(Text)
    error_traceback: str | None = _column(Text)


class OutcomeRow(_AttemptColumns, table=True):
    """How a job ended. It doubles as the record of the last attempt."""

    __tablename__ = "shunter_outcomes"
    __table_args__ = (
        Index("shunter_outcomes_retention", "state", "closed_at"),
        _index("shunter_outcomes_state", "state", "seq", where="state <> 'succeeded'"),
        _index("shunter_outcomes_train", "train", "state", "seq", where="state <> 'succeeded'"),
        _index("shunter_outcomes_error", "error_code", "seq", where="error_code IS NOT NULL"),
    )

    seq: int = _job_seq()
    closed_at: float | None = _column(Double)  # retention starts here; a dead letter has none
    attempt: int
    train: str = _column(_NAME)
    state: str = _column(_NAME)
    requeued_as: UUID | None
    output: bytes | None = _column(LargeBinary)


class AttemptRow(_AttemptColumns, table=True):
    """An attempt after which the job went back to the queue."""

    __tablename__ = "shunter_attempts"

    seq: int = _job_seq()
    attempt: int = Field(primary_key=True)
    action: str = _column(Text)


class JunctionRow(_Row, table=True):
    __tablename__ = "shunter_junctions"

    seq: int = _job_seq()
    attempt: int = Field(primary_key=True)
    name: str = _column(_NAME, primary_key=True)
    occurrence: int = Field(primary_key=True)
    started_at: float = _column(Double)
    finished_at: float | None = _column(Double)
    result: bytes | None = _column(LargeBinary)
    error_message: str | None = _column(Text)
    error_text: str | None = _column(Text)


class ProgressRow(_Row, table=True):
    __tablename__ = "shunter_progress"

    seq: int = _job_seq()
    done: int = _column(BigInteger)
    total: int | None = _column(BigInteger)


class EndingRow(_Row, table=True):
    """A call of `on_end` that is still owed."""

    __tablename__ = "shunter_endings"
    __table_args__ = (
        Index("shunter_endings_due", "due_at"),
        _index("shunter_endings_worker", "worker", where="worker IS NOT NULL"),
    )

    seq: int = _job_seq()
    due_at: float = _column(Double)
    tries: int
    train: str = _column(_NAME)
    worker: str | None = _column(_NAME)


class TrainRow(_Row, table=True):
    """What a process must know of a train whose code it may not have."""

    __tablename__ = "shunter_trains"

    name: str = _column(_NAME, primary_key=True)
    paused: bool
    concurrency: int | None
    rate_count: int | None
    rate_seconds: float | None = _column(Double)
    at_most_once: bool
    holds_on_failure: bool
    has_on_end: bool


class StartRow(_Row, table=True):
    """How many jobs of a rate-limited train one claim started."""

    __tablename__ = "shunter_starts"

    train: str = _column(_NAME, primary_key=True)
    at: float = _column(Double, primary_key=True)
    count: int


class WorkerRow(_Row, table=True):
    """A running process. One that takes no queued work has no trains, and needs its lease for direct runs."""

    __tablename__ = "shunter_workers"

    id: str = _column(_NAME, primary_key=True)
    trains: str = _column(Text)  # a JSON array
    slots: int
    lease: float = _column(Double)
    started_at: float = _column(Double)
    renewed_at: float = _column(Double)


class ReservationRow(_Row, table=True):
    """An idempotency key whose hook is running."""

    __tablename__ = "shunter_reservations"

    idempotency_key: bytes = _column(LargeBinary, primary_key=True)
    worker: str = _column(_NAME)


class ScheduleRow(_Row, table=True):
    __tablename__ = "shunter_schedules"

    name: str = _column(_NAME, primary_key=True)
    rule: str = _column(Text)
    paused: bool
    mark: float = _column(Double)  # how far it has come
    last_run_at: float | None = _column(Double)


class DutyRow(_Row, table=True):
    """A chore that one process does for all."""

    __tablename__ = "shunter_duties"

    name: str = _column(_NAME, primary_key=True)
    worker: str = _column(_NAME)
    expires_at: float = _column(Double)


class ThroughputRow(_Row, table=True):
    """What became of a train's attempts in one minute."""

    __tablename__ = "shunter_throughput"

    minute: int = Field(primary_key=True)  # since the epoch
    train: str = _column(_NAME, primary_key=True)
    succeeded: int
    failed: int
    retried: int


class SessionRow(_Row, table=True):
    """A sign-in to the dashboard. Only its cookie can open it."""

    __tablename__ = "shunter_sessions"

    id: bytes = _column(LargeBinary, primary_key=True)
    sealed_token: bytes = _column(LargeBinary)
    expires_at: float = _column(Double)


jobs: Table = metadata.tables["shunter_jobs"]
queue: Table = metadata.tables["shunter_queue"]
outcomes: Table = metadata.tables["shunter_outcomes"]
attempts: Table = metadata.tables["shunter_attempts"]
junctions: Table = metadata.tables["shunter_junctions"]
progress: Table = metadata.tables["shunter_progress"]
endings: Table = metadata.tables["shunter_endings"]
trains: Table = metadata.tables["shunter_trains"]
starts: Table = metadata.tables["shunter_starts"]
workers: Table = metadata.tables["shunter_workers"]
reservations: Table = metadata.tables["shunter_reservations"]
schedules: Table = metadata.tables["shunter_schedules"]
duties: Table = metadata.tables["shunter_duties"]
throughput: Table = metadata.tables["shunter_throughput"]
sessions: Table = metadata.tables["shunter_sessions"]
