"""Holds Shunter's tables against the run's own record. Each check yields its violations, in words."""

import itertools
from collections import Counter

from shunter.store.records import SUSPECT_AFTER_LOSSES
from tests.chaos.history import grouped
from tests.chaos.plan import Order

_WRITE_ROWS = ("hooked", "transacting")
_HAVE_ON_END = ("deferred", "failing")


def every_request_is_answered(history):
    refused = history.first_places("refused")
    for key, order in history.orders.items():
        answers = {"accepted"} if key in history.accepted else set()
        answers |= {"refused"} if key in refused else set()
        if answers != {"refused" if order.refused else "accepted"}:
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
        last_run = next((run.how for run in runs if run.attempt == job.attempt), None)
        match job.state, job.error:
            case None, _:
                continue
            case "succeeded", _:
                true = last_run == "returned" and job.output == job.attempt and job.attempt not in job.lost
            case "cancelled", _:
                true = job.id in asked_to_cancel
            case "failed", "worker_lost":
                true = bool(history.of("fault")) and (job.train == "once" or len(job.lost) > SUSPECT_AFTER_LOSSES)
            case _:
                true = last_run == "raised" and job.train == "failing" and job.attempt > 1
        if job.id in seen_cancelled and job.state != "cancelled":
            true = False
        if not true or any(run.attempt > job.attempt for run in runs):
            yield f"{job} after {[(run.attempt, run.how) for run in runs]}"


def no_key_makes_two_jobs(history):
    sightings = [(job.key, job.id) for job in _real_jobs(history)]
    sightings += [(event.key, event.job) for event in history.of("accepted") + history.of("started")]
    for key, jobs in Counter(key for key, _ in set(sightings)).items():
        if jobs > 1:
            yield f"{key} made {jobs} jobs"


def no_attempt_runs_twice(history):
    for runs in history.runs_of.values():
        once = runs and _order_of(history, runs[0].key).train == "once"
        if len({run.attempt for run in runs}) < len(runs) or (once and len(runs) > 1):
            yield f"{runs[0].key} ran as attempts {[run.attempt for run in runs]}"


def hooks_commit_with_their_jobs(history):
    rows = Counter(history.books.hook_rows)
    children = Counter(job.key.removesuffix("/child") for job in history.books.jobs if job.key.endswith("/child"))
    hook_returned = history.first_places("hooked", "job")
    for job in _real_jobs(history):
        if _order_of(history, job.key).refused:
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
    fenced = {(run.job, run.attempt) for run in history.runs if run.fenced}
    passed_in = {}
    for event in history.of("passed"):
        if (event.job, event.attempt) not in fenced:
            passed_in.setdefault((event.job, event.detail), event.attempt)
    for event in history.of("stepped"):
        if event.attempt > passed_in.get((event.job, event.detail), event.attempt):
            yield f"attempt {event.attempt} of {event.key} repeated the junction {event.detail}"


def on_end_hears_of_every_end(history):
    heard = {(event.job, event.detail) for event in history.of("ended")}
    for job in history.books.jobs:
        if job.train in _HAVE_ON_END and job.state and (job.id, job.state) not in heard:
            yield f"on_end never heard that {job.key} {job.state}"


def nothing_else_goes_wrong(history):
    """No unexpected answer, exit, crashed background service or hang."""
    yield from (f"{event.key} {event.detail}".strip() for event in history.of("surprise"))


CHECKS = (
    every_request_is_answered,
    every_accepted_job_ends,
    every_end_is_true,
    no_key_makes_two_jobs,
    no_attempt_runs_twice,
    hooks_commit_with_their_jobs,
    no_subject_overlaps,
    no_subject_changes_order,
    no_junction_is_repeated,
    on_end_hears_of_every_end,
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
    """In the order of their starts, without those that a frozen worker began only as it woke."""
    runs = (run for run in history.runs if run.start < run.fenced_from)
    return grouped(runs, lambda run: _order_of(history, run.key).subject or run.key)


def _order_of(history, key):
    return history.orders.get(key) or Order(key, "plain")  # a hook's child
