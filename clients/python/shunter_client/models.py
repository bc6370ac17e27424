"""What the server answers. Fields that a newer server adds are ignored."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, Literal, cast
from uuid import UUID

from pydantic import BaseModel

from shunter_client import errors
from shunter_client.refs import Out, TrainRef

JobState = Literal["staged", "queued", "running", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Enqueued(Generic[Out]):
    """A job that was accepted and is durable. Pass it to `wait`, which then knows the type of its output."""

    id: UUID
    state: JobState
    train: str | TrainRef[Any, Out] | None = None


class JobError(BaseModel):
    code: str
    message: str
    type: str | None = None
    """Shown to operators only, like `traceback`."""
    traceback: str | None = None


class Progress(BaseModel):
    done: int
    total: int | None = None


class Attempt(BaseModel):
    attempt: int
    host: str
    started_at: datetime
    finished_at: datetime | None = None
    outcome: str
    error: JobError | None = None


class Junction(BaseModel):
    name: str
    occurrence: int
    attempt: int
    state: str
    started_at: datetime
    finished_at: datetime | None = None
    error: str | None = None


class Job(BaseModel, Generic[Out]):
    id: UUID
    train: str
    state: JobState
    priority: int
    subject_key: str | None = None
    principal: str | None = None
    attempt: int
    input: Any = None
    """As JSON, with its secrets masked."""
    output: Out | None = None
    error: JobError | None = None
    progress: Progress | None = None
    waiting_on: UUID | None = None
    parent_id: UUID | None = None
    requeued_from: UUID | None = None
    requeued_as: UUID | None = None
    cancel_requested: bool = False
    created_at: datetime
    scheduled_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    acknowledged_at: datetime | None = None
    attempts: list[Attempt] = []
    junctions: list[Junction] = []

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")

    def result(self) -> Out:
        """The output of a job that succeeded. For any other it raises what `run` would have raised."""
        if self.state == "succeeded":
            return cast(Out, self.output)
        if self.state == "failed" and self.error:
            code, detail = self.error.code, self.error.message
        else:
            code, detail = (
                "job_cancelled" if self.state == "cancelled" else "invalid_state",
                f"The job is {self.state}.",
            )
        raise errors.from_problem({"code": code, "detail": detail, "job_id": str(self.id)})


class JobPage(BaseModel):
    items: list[Job]
    next_cursor: str | None = None


class RunResult(BaseModel):
    id: UUID
    output: Any = None


class BulkRefusal(BaseModel):
    id: UUID
    code: str
    detail: str


class BulkResult(BaseModel):
    matched: int
    changed: int
    refused: int
    dry_run: bool
    refusals: list[BulkRefusal]
    """The first of the `refused` jobs, with the reasons."""


class TrainStatus(BaseModel):
    name: str
    paused: bool


class TrainInfo(TrainStatus):
    description: str = ""
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    must_be_queued: bool = False
    concurrency: int | None = None
    rate: tuple[int, float] | None = None
    """So many starts in so many seconds."""
    executor: str | None = None
    """Where it runs: async, thread, process or remote."""


class Limits(BaseModel):
    max_request_body_bytes: int
    max_input_json_bytes: int
    max_batch_items: int


class TrainList(BaseModel):
    items: list[TrainInfo]
    limits: Limits


class Schedule(BaseModel):
    name: str
    train: str
    cron: str | None = None
    every: float | None = None
    after: str | None = None
    tz: str | None = None
    dormant: bool
    paused: bool
    next_run_at: datetime | None = None
    last_run_at: datetime | None = None
    last_job_id: UUID | None = None
    last_state: JobState | None = None


class ScheduleList(BaseModel):
    items: list[Schedule]
