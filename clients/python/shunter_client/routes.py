"""The calls that both clients offer, each written once. Their docstrings are the methods' docstrings."""

import math
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias, TypedDict, Unpack
from uuid import UUID

from pydantic_core import to_json, to_jsonable_python

from shunter_client import errors, models
from shunter_client.encoding import encode
from shunter_client.exchange import Call, Duration, Exchange, Request, deadline_after, seconds, segment
from shunter_client.items import Entry, key_for
from shunter_client.models import (
    BulkResult,
    Enqueued,
    Job,
    JobState,
    Limits,
    Tenant,
    TenantSettings,
    TrainInfo,
    TrainStatus,
)
from shunter_client.refs import In, Out, SignalRef, TrainRef, name_of, read_output

LONG_POLL = 30.0  # under the idle timeout of common proxies
LAST_LOOK = 2.0  # allowed for the answer to a long poll that ends together with the caller's timeout
BULK_ALLOWANCE = 3600.0  # a filter may match millions of jobs

JobId: TypeAlias = UUID | str
AnyJob: TypeAlias = JobId | Enqueued[Any] | Job[Any]


class JobFilter(TypedDict, total=False):
    train: str | TrainRef[Any, Any]
    state: JobState
    subject_key: str
    tenant: str
    parent_id: JobId
    error_code: str
    since: datetime
    until: datetime


def enqueue_entry(api: Exchange, train: str | TrainRef[Any, Out], entry: Entry) -> Call[Enqueued[Out]]:
    request = Request("POST", train_path(train, "enqueue"), entry.options, entry.body, entry.key, entry.digest)
    return api.ask(request, partial(read_enqueued, train))


def run(
    api: Exchange, train: str | TrainRef[In, Out], input: In, idempotency_key: str | None, timeout: Duration | None
) -> Call[Out]:
    path, key, deadline = train_path(train, "run"), key_for(idempotency_key), deadline_after(timeout)
    body, digest = encode(input, train)
    request = Request("POST", path, {}, body, key, digest, lingers=math.inf, deadline=deadline)
    ran = yield from api.ask(request, models.RunResult.model_validate)
    return read_output(train, ran.output, ran.id)


def run_now(
    api: Exchange, train: str | TrainRef[In, Out], input: In, idempotency_key: str | None
) -> Call[Enqueued[Out]]:
    body, digest = encode(input, train)
    request = Request("POST", train_path(train, "run-now"), {}, body, key_for(idempotency_key), digest)
    return api.ask(request, partial(read_enqueued, train))


def get_job(
    api: Exchange, job: JobId | Enqueued[Out] | Job[Any], *, train: TrainRef[Any, Out] | None = None
) -> Call[Job[Out]]:
    """The job as it is now. Its output is typed if `job` came from a `TrainRef`, or `train` is one."""
    return api.ask(Request("GET", _job_path(job)), _job_reader(job, train))


def wait(
    api: Exchange,
    job: JobId | Enqueued[Out] | Job[Any],
    timeout: Duration | None = None,
    *,
    train: TrainRef[Any, Out] | None = None,
) -> Call[Job[Out]]:
    """The job once it has ended, however it ended; `.result()` gives its output or raises. Raises `WaitTimeout`."""
    path, read, deadline = _job_path(job), _job_reader(job, train), deadline_after(timeout)
    while True:
        asked_at = time.monotonic()
        hold = round(max(0.0, min(LONG_POLL, deadline - asked_at)), 3)
        request = Request("GET", path, lingers=hold, deadline=max(deadline, asked_at) + LAST_LOOK, poll_until=deadline)
        seen = yield from api.ask(request, read)
        if seen.ended:
            return seen
        if (now := time.monotonic()) >= deadline:
            waited = seconds(timeout or 0)
            error = errors.WaitTimeout(f"The job is still {seen.state} after {waited:g} s.", {"job_id": str(seen.id)})
            error.job = seen
            raise error
        if now - asked_at < min(hold, 1.0):  # a server that is shutting down answers at once
            yield min(0.25, deadline - now)


def list_jobs(api: Exchange, *, page_size: int = 100, **filter: Unpack[JobFilter]) -> Iterator[Call[list[Job[Any]]]]:
    """The jobs that match, newest first. A page is fetched only when the iteration reaches it."""
    return api.pages("/v1/jobs", _criteria(filter) | {"limit": page_size}, models.Page[Job[Any]])


def send_signal(
    api: Exchange, job: AnyJob, signal: str | SignalRef[In], payload: In, idempotency_key: str | None
) -> Call[None]:
    path = f"{_job_path(job)}/signals/{segment(name_of(signal))}"
    body, digest = encode(payload, signal)
    yield from api.ask(Request("POST", path, {}, body, key_for(idempotency_key), digest), dict)


def cancel(api: Exchange, job: AnyJob) -> Call[Job[Any]]:
    """Cancels a job. One that is running is asked to stop, and may still be `running` in the answer."""
    return api.ask(Request("POST", f"{_job_path(job)}/cancel"), Job.model_validate)


def requeue(api: Exchange, job: AnyJob, *, resume: bool = False) -> Call[Job[Any]]:
    """Makes a new job from one that has ended, and returns the new one. Asking twice gives the same successor.

    With `resume`, the new job keeps the steps, waits and children of a failed one, and goes on where that failed.
    """
    return api.ask(Request("POST", f"{_job_path(job)}/requeue", {"resume": resume or None}), Job.model_validate)


def acknowledge(api: Exchange, job: AnyJob) -> Call[Job[Any]]:
    """Marks a failed job as dealt with, which frees a subject that it holds."""
    return api.ask(Request("POST", f"{_job_path(job)}/acknowledge"), Job.model_validate)


def cancel_jobs(api: Exchange, *, dry_run: bool = False, **filter: Unpack[JobFilter]) -> Call[BulkResult]:
    """For operators: cancels every job that matches."""
    return _in_bulk(api, "cancel", filter, dry_run)


def requeue_jobs(api: Exchange, *, dry_run: bool = False, **filter: Unpack[JobFilter]) -> Call[BulkResult]:
    """For operators: requeues every job that matches, oldest first."""
    return _in_bulk(api, "requeue", filter, dry_run)


def acknowledge_jobs(api: Exchange, *, dry_run: bool = False, **filter: Unpack[JobFilter]) -> Call[BulkResult]:
    """For operators: acknowledges every failed job that matches."""
    return _in_bulk(api, "acknowledge", filter, dry_run)


def list_trains(api: Exchange) -> Call[list[TrainInfo]]:
    """The trains that this caller may use, with their schemas."""
    return (yield from api.ask(Request("GET", "/v1/trains"), models.TrainList.model_validate)).items


def get_limits(api: Exchange) -> Call[Limits]:
    """The server's caps on a body, an input and a batch."""
    return (yield from api.ask(Request("GET", "/v1/trains"), models.TrainList.model_validate)).limits


def get_openapi(api: Exchange) -> Call[dict[str, Any]]:
    """The OpenAPI document, with typed operations for the trains that this caller may use."""
    return api.ask(Request("GET", "/v1/openapi.json"), dict)


def pause_train(api: Exchange, train: str | TrainRef[Any, Any]) -> Call[TrainStatus]:
    """For operators: stops the train's jobs from starting. It still accepts enqueues."""
    return api.ask(Request("POST", train_path(train, "pause")), TrainStatus.model_validate)


def resume_train(api: Exchange, train: str | TrainRef[Any, Any]) -> Call[TrainStatus]:
    """For operators: lets a paused train's jobs start again."""
    return api.ask(Request("POST", train_path(train, "resume")), TrainStatus.model_validate)


def list_tenants(api: Exchange, *, page_size: int = 100) -> Iterator[Call[list[Tenant]]]:
    """For operators: the tenants that have work or settings, deepest first. Pages are fetched lazily."""
    return api.pages("/v1/tenants", {"limit": page_size}, models.Page[Tenant])


def set_tenant(
    api: Exchange, name: str, *, weight: int | None = None, paused: bool | None = None
) -> Call[TenantSettings]:
    """For operators: sets a tenant's share of the turns, or stops its jobs from starting. What is not given stays."""
    if not name:
        raise errors.InvalidRequest("A tenant's name is not empty.")
    body = to_json({key: value for key, value in (("weight", weight), ("paused", paused)) if value is not None})
    return api.ask(Request("PUT", f"/v1/tenants/{segment(name)}", body=body), TenantSettings.model_validate)


def train_path(train: str | TrainRef[Any, Any], action: str) -> str:
    return f"/v1/trains/{segment(name_of(train))}/{action}"


def read_enqueued(train: str | TrainRef[Any, Out] | None, answer: Any) -> Enqueued[Out]:
    return Enqueued(UUID(answer["id"]), answer["state"], train)


def _job_path(job: AnyJob) -> str:
    try:
        return f"/v1/jobs/{job.id if isinstance(job, Enqueued | Job) else UUID(str(job).strip())}"
    except ValueError:
        raise errors.InvalidRequest(f"{job!r} is not a job id, which is a UUID.") from None


def _job_reader(job: AnyJob, train: TrainRef[Any, Out] | None) -> Callable[[Any], Job[Out]]:
    typed_by = train or (job.train if isinstance(job, Enqueued) else None)

    def read(answer: Any) -> Job[Out]:
        seen: Job[Out] = Job.model_validate(answer)
        if seen.state == "succeeded":
            seen.output = read_output(typed_by, seen.output, seen.id)
        return seen

    return read


def _criteria(filter: JobFilter) -> dict[str, Any]:
    if unknown := filter.keys() - JobFilter.__optional_keys__:
        raise TypeError(f"Jobs cannot be filtered by {', '.join(sorted(unknown))}.")
    return {
        name: value.name if isinstance(value, TrainRef) else to_jsonable_python(value) for name, value in filter.items()
    }


def _in_bulk(api: Exchange, action: str, filter: JobFilter, dry_run: bool) -> Call[BulkResult]:
    criteria = _criteria(filter)
    # A variable that happens to be None must not widen the filter to other people's jobs.
    if not criteria or any(value in (None, "") for value in criteria.values()):
        raise errors.InvalidRequest(f"To {action} jobs in bulk, give at least one filter, and none that is empty.")
    # A repeat would match the jobs that have come since, a requeue's own successors among them.
    body = to_json(criteria | {"dry_run": dry_run})
    request = Request("POST", f"/v1/jobs/{action}", body=body, repeatable=dry_run, lingers=BULK_ALLOWANCE)
    return api.ask(request, BulkResult.model_validate)
