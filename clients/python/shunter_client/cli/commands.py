"""The commands of `shunterctl`, and those among them that read or change jobs."""

import functools
import inspect
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, cast
from uuid import UUID

import typer

from shunter_client import BulkResult, Job, JobState, ShunterError
from shunter_client.cli import inputs, output, schedules, submitting, tenants
from shunter_client.cli.session import Exit, Limit, Session, exit_for, shared_options, with_session
from shunter_client.cli.submitting import JobId
from shunter_client.routes import JobFilter

JobIds = Annotated[list[str] | None, typer.Argument(metavar="ID", help="The jobs, unless a filter picks them.")]
Train = Annotated[str | None, typer.Option(rich_help_panel="Filters", help="The train's name.")]
State = Annotated[JobState | None, typer.Option(rich_help_panel="Filters", case_sensitive=False)]
Subject = Annotated[str | None, typer.Option(rich_help_panel="Filters", help="The exact subject key.")]
Tenant = Annotated[str | None, typer.Option(rich_help_panel="Filters", help="The exact tenant.")]
Parent = Annotated[UUID | None, typer.Option(rich_help_panel="Filters", help="The job that enqueued them.")]
ErrorCode = Annotated[str | None, typer.Option(rich_help_panel="Filters", help="Such as train_timeout.")]
Time = Annotated[
    datetime | None,
    typer.Option(
        rich_help_panel="Filters", parser=inputs.time_or_age, metavar="TIME", help="An ISO time, or an age such as 2h."
    ),
]


def trains(session: Session) -> None:
    """List the trains that you may use. With --json, their schemas too."""
    found = session.client.list_trains()
    if session.json:
        output.print_json(found)
        return
    rows = [(each.name, output.activity(each.paused), each.description.split("\n")[0]) for each in found]
    output.table(["name", "state", "description"], rows)


def jobs(
    session: Session,
    train: Train = None,
    state: State = None,
    subject_key: Subject = None,
    tenant: Tenant = None,
    parent_id: Parent = None,
    error_code: ErrorCode = None,
    since: Time = None,
    until: Time = None,
    limit: Limit = 50,
) -> None:
    """List jobs, newest first."""
    filter = _filter(train, state, subject_key, tenant, parent_id, error_code, since, until)
    output.listing(session.client.list_jobs(**filter), limit, output.job_list, as_json=session.json)


def show(session: Session, id: JobId) -> None:
    """Show one job."""
    output.details(session.client.get_job(id), as_json=session.json)


def wait(session: Session, id: JobId, timeout: submitting.Timeout = None) -> None:
    """Wait until a job has ended and show it. Exits with 1 unless it succeeded."""
    job = session.client.wait(id, timeout)
    output.details(job, as_json=session.json)
    if job.state != "succeeded":
        raise typer.Exit(Exit.JOB_FAILED)


def generate(
    session: Session,
    file: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Instead of stdout.")] = None,
) -> None:
    """Write a Python module with the models and typed references for the trains that you may use, and their signals."""
    from shunter_client.cli.generating import module_for  # slow to import

    source = module_for(session.client.list_trains()).encode()
    try:
        (file.write_bytes if file else sys.stdout.buffer.write)(source)
    except OSError as error:
        raise typer.BadParameter(f"Cannot write {file or 'the module'}: {error.strerror}.") from None


def _action(name: str, summary: str) -> Callable[..., None]:
    def act(
        session: Session,
        ids: JobIds = None,
        train: Train = None,
        state: State = None,
        subject_key: Subject = None,
        tenant: Tenant = None,
        parent_id: Parent = None,
        error_code: ErrorCode = None,
        since: Time = None,
        until: Time = None,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Count what a filter matches, and stop.")] = False,
        resume: Annotated[
            bool, typer.Option("--resume", help="Keep a failed job's steps, waits and children.")
        ] = False,
    ) -> None:
        filter = _filter(train, state, subject_key, tenant, parent_id, error_code, since, until)
        if bool(ids) == bool(filter):
            raise typer.BadParameter("Give either job ids or at least one filter.")
        if ids and dry_run:
            raise typer.BadParameter("--dry-run goes with a filter, not with job ids.")
        if resume and not ids:
            raise typer.BadParameter("--resume goes with job ids, not with a filter.")
        if ids and resume:
            _act_on_each(session, functools.partial(session.client.requeue, resume=True), ids)
        elif ids:
            _act_on_each(session, getattr(session.client, name), ids)
        else:
            _report(session, getattr(session.client, f"{name}_jobs")(dry_run=dry_run, **filter))

    act.__name__, act.__doc__ = name, f"{summary} Give ids or, as an operator, a filter."
    if name != "requeue":  # the only one that offers --resume
        parameters = [each for each in inspect.signature(act).parameters.values() if each.name != "resume"]
        act.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return act


def _act_on_each(session: Session, action: Callable[[str], Job[Any]], ids: list[str]) -> None:
    done, worst = [], 0
    for id in ids:
        try:
            done.append(action(id))
        except ShunterError as error:
            output.complain(error, as_json=session.json, about=id)
            worst = max(worst, exit_for(error))
            if worst == Exit.SERVER:
                break
    if session.json:
        for job in done:
            output.print_json(job)
    elif done:
        output.job_list(done)
    raise typer.Exit(worst)


def _report(session: Session, result: BulkResult) -> None:
    if session.json:
        output.print_json(result)
    else:
        changed = "nothing changed (dry run)" if result.dry_run else f"{result.changed:,} changed"
        print(f"{result.matched:,} matched, {changed}" + (f", {result.refused:,} refused." if result.refused else "."))
        for refusal in result.refusals:
            output.note(f"{refusal.id}: {refusal.detail} ({refusal.code})")
    if result.refused:
        raise typer.Exit(Exit.REFUSED)


def _filter(*values: object) -> JobFilter:
    named = zip(JobFilter.__annotations__, values, strict=True)
    return cast(JobFilter, {name: value for name, value in named if value is not None})


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.callback()(shared_options)
for command in (
    trains,
    submitting.enqueue,
    submitting.run,
    submitting.signal,
    jobs,
    show,
    wait,
    _action("cancel", "Cancel jobs."),
    _action("requeue", "Make new jobs from ones that have ended."),
    _action("acknowledge", "Mark failed jobs as dealt with."),
    tenants.tenants,
    tenants.tenant,
    generate,
):
    app.command()(with_session(command))
app.add_typer(schedules.app, name="schedule")
