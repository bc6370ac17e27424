"""The checks on tenants' limits and on debounce."""

import itertools

from tests.chaos.history import grouped
from tests.chaos.plan import CLOCK_ERROR, DEBOUNCE_WAIT, LEASE, TENANT_CONCURRENCY, TENANT_MAX_QUEUED, TENANT_RATE


def no_tenant_runs_more_than_it_may(history):
    runs = (run for run in history.binding_runs if history.order_of(run.key).train == "shared")
    for tenant, its_runs in grouped(runs, lambda run: history.order_of(run.key).tenant).items():
        under_way = []
        for run in its_runs:
            under_way = [run, *(other for other in under_way if run.start < other.holds_until)]
            if len(under_way) > TENANT_CONCURRENCY:
                yield f"{run} made {len(under_way)} at once for {tenant}"


def no_tenant_starts_more_than_it_may(history):
    """By the times of the claims, since a run may begin any time after its claim."""
    count, seconds = TENANT_RATE
    for tenant, jobs in _by_tenant(history, "paced").items():
        succeeded = sorted((job for job in jobs if job.state == "succeeded"), key=lambda job: job.claimed_at)
        for window in zip(*(succeeded[skipped:] for skipped in range(count + 1)), strict=False):
            span = window[-1].claimed_at - window[0].claimed_at
            starts = [history.events[run.start].at for job in window for run in history.runs_of[job.id]]
            if span < seconds - CLOCK_ERROR and not history.clock_stepped(min(starts) - LEASE, max(starts)):
                yield f"{tenant} started {count + 1} jobs in {span:.3f} s, up to {window[-1].key}"


def a_tenant_queues_as_many_as_it_may(history):
    """No job of this train starts or is cancelled while callers send, so the books have all that were ever queued."""
    stored = _by_tenant(history, "capped")
    for tenant, jobs in stored.items():
        if len(jobs) > TENANT_MAX_QUEUED:
            yield f"{tenant} had {len(jobs)} jobs queued"
    lost_some = {history.order_of(key).tenant for key in history.losses.answered_keys}
    for tenant in {history.order_of(event.key).tenant for event in history.of("full")} - lost_some:
        if len(stored[tenant]) < TENANT_MAX_QUEUED:
            yield f"{tenant} was refused with only {len(stored[tenant])} jobs queued"


def the_last_debounced_input_runs(history):
    for job in history.books.jobs:
        if job.cancel_reason != "superseded":
            continue
        chain = [job]
        while (newer := history.jobs.get(chain[-1].superseded_by)) and newer not in chain:
            chain.append(newer)
        if chain[-1].cancel_reason == "superseded":
            yield f"{job.key} was superseded by {job.superseded_by}, which leads to no job that could run"
        elif (chain[1].train, chain[1].tenant) != (job.train, job.tenant):
            yield f"{job.key} was superseded by {chain[1].key}, which has another key"
        elif history.accepted.get(chain[1].key, len(history.events)) < history.asked[job.key]:
            yield f"{job.key} was superseded by the older {chain[1].key}"
        if any(not run.undone for run in history.runs_of[job.id]):
            yield f"{job.key} was superseded after it had started"


def debounced_inputs_that_come_together_run_once(history):
    for jobs in _by_tenant(history, "debounced").values():
        ran = [job.key for job in jobs if job.state == "succeeded" and job.key in history.accepted]
        for pair in itertools.combinations(ran, 2):
            since = history.events[min(map(history.asked.get, pair))].at
            until = history.events[max(map(history.accepted.get, pair))].at
            if until - since < DEBOUNCE_WAIT - CLOCK_ERROR and not history.clock_stepped(since, until):
                yield f"{' and '.join(pair)} were accepted within {until - since:.2f} s, and both ran"


CHECKS = (
    no_tenant_runs_more_than_it_may,
    no_tenant_starts_more_than_it_may,
    a_tenant_queues_as_many_as_it_may,
    the_last_debounced_input_runs,
    debounced_inputs_that_come_together_run_once,
)


def _by_tenant(history, train):
    return grouped((job for job in history.books.jobs if job.train == train), lambda job: job.tenant)
