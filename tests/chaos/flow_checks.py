"""The checks on jobs that sleep, wait for signals and wait for children."""

import math

from tests.chaos.history import grouped
from tests.chaos.plan import CLOCK_ERROR, parent_of


def no_sleep_ends_early(history):
    began = history.first_places("sleeping", "job")
    for woke in history.of("woke"):
        since = history.events[began[woke.job]].at
        slept = woke.at - since
        if slept < history.order_of(woke.key).pause - CLOCK_ERROR and not history.clock_stepped(since, woke.at):
            yield f"{woke.key} slept for only {slept:.2f} s"


def signals_are_read_once_and_in_order(history):
    """Every replay gets the same from each wait. None times out on a signal that was accepted before it began."""
    sent = {(event.job, event.detail): place for place, event in reversed(history.placed("signalled"))}
    began = {(event.job, event.detail): place for place, event in reversed(history.placed("listening"))}
    for job, reads in grouped(history.of("read"), lambda event: event.job).items():
        if job in history.losses.set_back:
            continue
        key, following = reads[0].key, 0
        for wait, given in grouped((read.detail.split() for read in reads), lambda pair: pair[0]).items():
            first, *others = dict.fromkeys(what for _, what in given)
            if others:
                yield f"wait {wait} of {key} gave {first}, and on a replay {others[0]}"
            elif first not in ("timeout", str(following)):
                yield f"wait {wait} of {key} gave signal {first}, not {following}"
            elif first == "timeout" and sent.get((job, str(following)), math.inf) < began[job, wait]:
                yield f"wait {wait} of {key} timed out, although signal {following} was there"
            following += first != "timeout"


def parents_get_what_their_children_gave(history):
    for event in history.of("collected"):
        child, _, given = event.detail.partition(" ")
        job = history.jobs.get(child)
        true = job and job.key == event.key and given == str(job.output or job.state)
        if not true and event.job not in history.losses.set_back:
            yield f"the parent of {event.key} was given {event.detail}, and the books have {job}"


def children_end_with_their_parents(history):
    """Exactly those children are cancelled whose parent ended without them. One that is left has never ended."""
    by_key = {job.key: job for job in history.books.jobs}
    for job in history.books.jobs:
        parent = by_key.get(parent_of(job.key))
        is_unwanted = parent.state in ("cancelled", "failed") if parent else "/" in job.key and history.losses.jobs
        if job.cancel_reason == "parent_ended" and not is_unwanted:
            yield f"{job.key} was cancelled with its parent, which is {parent}"
        if parent and job.tenant != parent.tenant:
            yield f"{job.key} has the tenant {job.tenant}, and its parent {parent.tenant}"


CHECKS = (
    no_sleep_ends_early,
    signals_are_read_once_and_in_order,
    parents_get_what_their_children_gave,
    children_end_with_their_parents,
)
