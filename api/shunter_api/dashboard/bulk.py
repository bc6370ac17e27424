"""Acting on many jobs: those that are ticked, or, after a count and a confirmation, all that a filter matches."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple
from uuid import UUID

from fastapi import Response

from shunter.core.jobs import JobFilter
from shunter.core.principal import Caller
from shunter.errors import InvalidRequest, ShunterError
from shunter.manage.operations import BulkResult, Operations
from shunter_api.dashboard.job import read_job_id
from shunter_api.dashboard.listing import read_filter
from shunter_api.dashboard.rendering import counted, link
from shunter_api.dashboard.visit import Pages, Visit
from shunter_api.http.problems import NotFound

pages = Pages()


class Action(NamedTuple):
    one: Callable[[Operations, UUID, Caller], Awaitable[object]]
    all: Callable[[Operations, JobFilter, Caller, bool], Awaitable[BulkResult]]
    past: str
    consequence: str


_ACTIONS = {
    "requeue": Action(
        Operations.requeue,
        Operations.requeue_all,
        "Requeued",
        "Each gets a new job with the same input, oldest first, through its train's hook and subject key.",
    ),
    "acknowledge": Action(
        Operations.acknowledge,
        Operations.acknowledge_all,
        "Acknowledged",
        "They leave the dead letters and free any subject that they hold. They do not run again.",
    ),
    "cancel": Action(
        Operations.cancel,
        Operations.cancel_all,
        "Cancelled",
        "Those that wait will not start, and those that run are told to stop.",
    ),
}


@pages.post("/selected/{action}")
async def act_on_selected(visit: Visit) -> Response:
    action, ids = _action(visit), (await visit.form()).get("id", [])
    if not ids:
        raise InvalidRequest("Tick at least one job.")
    result = BulkResult(dry_run=False)
    for job_id in [read_job_id(text) for text in reversed(ids)]:  # the page lists them newest first
        try:
            with visit.logged(f"{visit.part('action')} the job", job_id):
                await action.one(visit.runtime.operations, job_id, visit.caller)
            result.changed += 1
        except ShunterError as refusal:
            result.add_refusal(job_id, refusal)
    return _report(visit, action, result)


@pages.get("/matching/{action}")
async def confirm_matching(visit: Visit) -> Response:
    action, (wanted, given) = _action(visit), read_filter(visit)
    matched = (await action.all(visit.runtime.operations, wanted, visit.caller, True)).matched
    return visit.render("dialogs/bulk.html", verb=visit.part("action"), action=action, given=given, matched=matched)


@pages.post("/matching/{action}")
async def act_on_matching(visit: Visit) -> Response:
    action, (wanted, given) = _action(visit), read_filter(visit)
    with visit.logged(f"{visit.part('action')} all of", link("jobs", **given)) as fields:
        result = await action.all(visit.runtime.operations, wanted, visit.caller, False)
        fields |= {"changed": result.changed, "refused": result.refused}
    return _report(visit, action, result)


def _action(visit: Visit) -> Action:
    if (action := _ACTIONS.get(visit.part("action"))) is None:
        raise NotFound
    return action


def _report(visit: Visit, action: Action, result: BulkResult) -> Response:
    return visit.done(f"{action.past} {counted(result.changed, 'job')}.", result=result)
