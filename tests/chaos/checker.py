"""Holds Shunter's tables against the run's own record. Each check yields its violations, in words."""

import itertools
import math
from collections import Counter

from tests.chaos import flow_checks, tenant_checks
from tests.chaos.history import grouped
from tests.chaos.plan import DATABASE, LEASE, NEW_LIMIT, OLD_LIMIT, WORKERS, parent_of

_FEWEST_LOSSES, _MOST_LOSSES = 3, 10  # that fail a job: if it ran alone the last time, and in any case
_WRITE_ROWS = ("hooked", "transacting")
_CHECKED_ELSEWHERE = ("parent_ended", "superseded")
_HAVE_ON_END = ("deferred", "failing", "debounced")


def every_request_is_answered(history):
    refused, full = history.first_places("refused"), history.first_places("full")
    for key, order in history.orders.items():
        answers = {"accepted"} if key in history.accepted or key in history.losses.answered_keys else set()
        answers |= {"refused"} if key in refused else set()
        # The other replica may have accepted it since a failover made room, or before one lost it.
        answers |= {"refused"} if key in full and not (answers and history.of("promoting")) else set()
        if answers != {"refused" if order.refused else "accepted"} and (order.train, answers) != (
            "capped",
            {"refused"},
        ):
            yield f"{key} was {' and '.join(sorted(answers)) or 'never answered'}"


def every_accepted_job_ends(history):
    for event in history.of("accepted"):
        if event.job not in history.jobs:
            yield f"{event.key} was accepted as {event.job}, which does not exist"
    for job in history.books.jobs:
        if job.state is None:
            yield f"{job.key} has not ended"
    for table, rows in history.books.leftovers.items():
        yield f"{table} still has {rows} rows"


def every_end_is_true(history):
    """A job ends as its last attempt did. Anything else needs a cause that the record shows."""
    asked_to_cancel, seen_cancelled = (history.first_places(kind, "job") for kind in ("cancelling", "cancelled"))
    for job in _real_jobs(history):
        runs = history.runs_of[job.id]
        last_runs = {run.how for run in runs if run.attempt == job.attempt}
        match job.state, job.error:
            case None, _:
                continue
            case "succeeded", _:
                true = "returned" in last_runs and job.output == job.attempt and job.attempt not in job.lost
            case "cancelled", _:
                true = job.id in asked_to_cancel or job.cancel_reason in _CHECKED_ELSEWHERE
            case "failed", "child_failed":
                true = any(parent_of(one.key) == job.key and one.error == "worker_lost" for one in history.books.jobs)
            case "failed", "worker_lost":
                true = bool(history.of("fault")) and (job.train == "once" or _is_to_blame(history, job))
            case _:
                true = "raised" in last_runs and job.train == "failing" and job.attempt > 1
        if job.id in seen_cancelled and job.state != "cancelled":
            true = False
        if not true or any(run.attempt > job.attempt and not run.undone for run in runs):
            yield f"{job} after {[(run.attempt, run.how) for run in runs]}"


def _is_to_blame(history, job):
    """Until its last loss, only if no other run died with it."""
    died = [run for run in history.runs_of[job.id] if run.attempt == job.attempt and run.how == "died"]
    in_company = any(other.stop == run.stop and other is not run for run in died for other in history.runs)
    return len(job.lost) >= (_MOST_LOSSES if in_company else _FEWEST_LOSSES)


def no_job_gets_the_result_of_another(history):
    for job in history.books.jobs:
        for maker in job.results_of - {job.id}:
            yield f"{job.key}, which is {job.id}, has an output or a junction's result of {maker}"
    yield from (f"a junction of {event.key} gave it {event.detail}" for event in history.of("given"))


def no_key_makes_two_jobs(history):
    sightings = [(job.key, job.id) for job in _real_jobs(history)]
    sightings += [(event.key, event.job) for event in history.of("accepted") + history.of("started")]
    for key, jobs in Counter(key for key, _ in set(sightings)).items():
        if jobs > 1:
            yield f"{key} made {jobs} jobs"


def no_attempt_runs_twice(history):
    """Nor, therefore, did a job start on the strength of a claim that a crash undid. Only a wait splits an attempt."""
    for every_run in history.runs_of.values():
        runs = [run for run in every_run if not run.undone]
        once = runs and history.order_of(runs[0].key).train == "once"
        parts = grouped(runs, lambda run: run.attempt).values()
        if any(run.how != "suspended" for part in parts for run in part[:-1]) or (once and len(runs) > 1):
            yield f"{runs[0].key} ran as attempts {[run.attempt for run in runs]}"


def hooks_commit_with_their_jobs(history):
    rows = Counter(history.books.hook_rows)
    children = Counter(job.key.removesuffix("/child") for job in history.books.jobs if job.key.endswith("/child"))
    hook_returned = history.first_places("hooked", "job")
    for job in _real_jobs(history):
        if history.order_of(job.key).refused:
            yield f"{job.key} was refused, and has a job"
        if job.train in _WRITE_ROWS and (count := rows.pop(job.id, 0)) != 1:
            yield f"{job.key} has {count} rows of its hook"
        if job.train == "transacting" and (count := children.pop(job.key, 0)) != 1:
            yield f"{job.key} has {count} children"
        first_start = min((run.start for run in history.runs_of[job.id]), default=len(history.events))
        if job.train == "deferred" and hook_returned.get(job.id, first_start) >= first_start:
            yield f"{job.key} was queued before its hook returned"
    yield from (f"a hook's row names {job}, which does not exist" for job in rows)
    yield from (f"{key} has a child and no job" for key in children)


def no_subject_overlaps(history):
    """A job without a subject must not overlap itself."""
    for subject, runs in _runs_by_subject(history).items():
        holder = runs[0]
        for run in runs[1:]:
            if run.start < holder.holds_until:
                yield f"{subject}: {run} started beside {holder}"
            holder = max(holder, run, key=lambda one: one.holds_until)


def no_subject_changes_order(history):
    """A job keeps its subject from its first run to its last, and passes no job that was surely ahead of it."""
    for subject, runs in _runs_by_subject(history).items():
        turns = [list(turn) for _, turn in itertools.groupby(runs, lambda run: run.job)]
        for turn in grouped(turns, lambda turn: turn[0].job).values():
            if len(turn) > 1:
                yield f"{subject}: another job came between two attempts of {turn[0][0].key}"
        waiting = sorted({run.key for run in runs} & history.accepted.keys(), key=history.accepted.get)
        free_from = 0
        for turn in turns:
            if (key := turn[0].key) in waiting:
                waiting.remove(key)
                if passed := _ahead_of(history, key, waiting, free_from):
                    yield f"{subject}: {key} started ahead of {passed}"
            free_from = turn[-1].start


def _ahead_of(history, key, waiting, free_from):
    """A job is older if it was accepted before this one was sent, and was in line if accepted before the claim."""
    asked, priority = history.asked[key], history.orders[key].priority
    for other in itertools.takewhile(lambda other: history.accepted[other] < max(asked, free_from), waiting):
        lead = history.orders[other].priority - priority
        if lead > 0 or (lead == 0 and history.accepted[other] < asked):
            return other
    return None


def no_junction_is_repeated(history):
    fenced = {(run.job, run.attempt) for run in history.runs if run.fenced or run.undone}
    passed_in = {}
    for place, event in history.placed("passed"):
        if (event.job, event.attempt) not in fenced:
            passed_in.setdefault((event.job, event.detail), (event.attempt, place))
    for place, event in history.placed("stepped"):
        if (event.attempt, place) > passed_in.get((event.job, event.detail), (math.inf,)):
            yield f"attempt {event.attempt} of {event.key} repeated the junction {event.detail}"


def on_end_hears_of_every_end(history):
    heard = {(event.job, event.detail) for event in history.of("ended")}
    for job in history.books.jobs:
        if job.train in _HAVE_ON_END and job.state and (job.id, job.state) not in heard:
            yield f"on_end never heard that {job.key} {job.state}"


def a_clock_step_costs_no_attempt(history):
    """A run that was under way at a step is taken from its worker only if that or the database had another fault."""
    outages = list(_outages(history))
    for place, run in itertools.product(history.places("clock"), history.runs):
        job = history.jobs.get(run.job)
        under_way = run.start < place < run.stop < math.inf and run.how != "suspended"
        if job and under_way and run.attempt in job.lost and not run.undone:
            start, stop = history.events[run.start].at, history.events[run.stop].at
            causes = (
                since < stop + LEASE / 2 and start - 1 < until
                for pid, since, until in outages
                if pid in (None, run.pid)
            )
            if not any(causes):
                yield f"{run} was lost at a step of {history.events[place].detail} s"


def a_deploy_costs_no_job(history):
    sent = {event.key: event.detail for event in history.of("asked")}
    yield from (f"{job.key} failed as {job.error}" for job in history.books.jobs if job.error == "input_incompatible")
    for event in history.of("started"):
        if event.detail != sent.get(event.key, event.detail):
            yield f"{event.key} was sent with the locale {sent[event.key]}, and ran with {event.detail}"


def the_strictest_limit_holds(history):
    """The new release raises the limit, which must not count while all the workers still have the old one."""
    upgrading = history.first_places("upgrading")
    raised_from = min(upgrading.get(worker, math.inf) for worker in WORKERS)
    under_way = []
    for run in history.binding_runs:
        if history.order_of(run.key).train == "limited":
            under_way = [run, *(other for other in under_way if run.start < other.holds_until)]
            if len(under_way) > (NEW_LIMIT if run.start > raised_from else OLD_LIMIT):
                yield f"{run} made {len(under_way)} at once"


def nothing_else_goes_wrong(history):
    """No unexpected answer, exit, crashed background service or hang."""
    yield from (f"{event.key} {event.detail}".strip() for event in history.of("surprise"))


CHECKS = (
    every_request_is_answered,
    every_accepted_job_ends,
    every_end_is_true,
    no_job_gets_the_result_of_another,
    no_key_makes_two_jobs,
    no_attempt_runs_twice,
    hooks_commit_with_their_jobs,
    no_subject_overlaps,
    no_subject_changes_order,
    no_junction_is_repeated,
    on_end_hears_of_every_end,
    a_clock_step_costs_no_attempt,
    a_deploy_costs_no_job,
    the_strictest_limit_holds,
    *flow_checks.CHECKS,
    *tenant_checks.CHECKS,
    nothing_else_goes_wrong,
)


def violations(history):
    """The checks that fail, each with what it found."""
    return {check: found for check in CHECKS if (found := list(check(history)))}


def _real_jobs(history):
    """Leaves out staged jobs that the sweep cancelled: nobody was told of them, and they never ran."""
    accepted = history.first_places("accepted", "job")
    for job in history.books.jobs:
        swept = (job.train, job.state, job.attempt) == ("deferred", "cancelled", 0)
        if not swept or job.id in accepted or history.runs_of[job.id]:
            yield job


def _runs_by_subject(history):
    return grouped(history.binding_runs, lambda run: history.order_of(run.key).subject or run.key)


def _outages(history):
    """For each fault that can cost a lease: the process, or None for the database, and when it began and ended."""
    for fault in history.of("fault") + history.of("upgrading"):
        ends = (one.at for one in history.of("mended") if one.key == fault.key and one.at >= fault.at)
        if fault.detail not in ("clock", "deploy"):
            yield None if fault.key == DATABASE else fault.pid, fault.at, next(ends, math.inf)
