"""The list of jobs, and the same list narrowed to the dead letters. The filter is the URL's query, as in the API."""

from dataclasses import replace
from typing import Any

from fastapi import Response
from pydantic import ValidationError

from shunter.core.jobs import ErrorCode, JobFilter, State
from shunter.manage.operations import read_cursor
from shunter.store.listing import Selection
from shunter_api.dashboard.job import read_job_id
from shunter_api.dashboard.visit import Pages, Visit
from shunter_api.http.problems import describe
from shunter_api.routes.jobs import Filter

PAGE_SIZE = 50

pages = Pages()


def read_filter(visit: Visit, *also_known: str) -> tuple[JobFilter, dict[str, str]]:
    """The filter, and the parts of the query that it came from. A form sends the fields that were left empty too."""
    query = visit.call.query(*Filter.model_fields, *also_known)
    given = {name: value for name, value in query.items() if value and name not in also_known}
    try:
        return Filter.model_validate(given).as_filter(), given
    except ValidationError as error:
        raise describe(error.errors()) from None


@pages.get("/jobs")
async def jobs(visit: Visit) -> Response:
    if typed := visit.request.query_params.get("id", "").strip():
        return visit.go_to(f"jobs/{read_job_id(typed)}")
    wanted, given = read_filter(visit, "id", "cursor", "held_at")
    cancellable = bool(given) and not wanted.error_code and not (wanted.state and wanted.state.ended)
    return await _list(visit, "jobs.html", Selection(wanted), given=given, cancellable=cancellable)


@pages.get("/dead-letters")
async def dead_letters(visit: Visit) -> Response:
    wanted, given = read_filter(visit, "cursor", "held_at")
    selection = Selection(replace(wanted, state=State.FAILED), unhandled=True)
    given.pop("state", None)
    return await _list(
        visit, "dead_letters.html", selection, given=given, counts=await visit.runtime.queue_counter.counts()
    )


async def _list(visit: Visit, template: str, selection: Selection, **values: Any) -> Response:
    """`held_at` is a cursor that a refresh adds while the operator is in the list, so that no row is pushed down."""
    store, query = visit.runtime.store, visit.request.query_params
    held_at = read_cursor(query.get("held_at"))
    below = read_cursor(query.get("cursor")) or held_at
    seqs, more = await store.lookup.page(selection, PAGE_SIZE, below=below)
    rows = await store.diagnostics.summaries(seqs)
    return visit.render(
        template,
        rows=rows,
        tenants=await store.diagnostics.tenant_statuses({(row.train, row.tenant) for row in rows if row.state is None}),
        has_newer="cursor" in query or bool(held_at and (await store.lookup.page(selection, 1, above=held_at - 1))[0]),
        top=f"{held_at or seqs[0] + 1:x}" if seqs else "",
        older=f"{seqs[-1]:x}" if more else None,
        lanes=await store.diagnostics.train_statuses(await store.diagnostics.processes()),
        states=State,
        error_codes=ErrorCode,
        **values,
    )
