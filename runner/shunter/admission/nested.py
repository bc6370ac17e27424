"""Enqueues inside a hook. They join its transaction, spend its time limit, and are committed with its job."""

from typing import TYPE_CHECKING

from shunter.admission.building import built
from shunter.admission.draft import Draft
from shunter.admission.hook import HookRun, HookTimer
from shunter.admission.idempotency import check_repeat
from shunter.errors import Unavailable
from shunter.jobs import Accepted, State
from shunter.store.lookup import Lookup, state_of

if TYPE_CHECKING:
    from shunter.admission.enqueue import Admission


async def join_hook(admission: "Admission", hook: HookRun, draft: Draft) -> Accepted:
    train = draft.train
    if draft.job.idempotency_key and (earlier := await _earlier(admission.store.lookup, hook, draft)):
        return earlier
    # Before its own hook, so that it is older than what that enqueues. If the hook fails, all of them fail.
    hook.include(draft)
    if train.has_hook or train.has_subject:
        async with built(draft) as (instance, _):
            if train.has_hook:
                with HookTimer(admission.metrics, train.name):
                    try:
                        await admission.on_queue(hook, draft, instance)
                    except Exception as error:
                        raise hook.refusal(f"on_queue of {train.name}", error) from error
    hook.check_running()
    return Accepted(draft.job.id, State.QUEUED)


async def _earlier(lookup: Lookup, hook: HookRun, draft: Draft) -> Accepted | None:
    """The job that has the idempotency key, in this transaction or before it."""
    key, transaction = draft.job.idempotency_key, hook.transaction
    assert key and transaction
    async with transaction.session.turn():
        stored = await lookup.by_key_through(await transaction.connect(), key)
    if stored and state_of(stored) == State.STAGED:
        raise Unavailable("Another request with the same idempotency key is undecided. Try again.")
    if earlier := stored or hook.jobs_by_key.get(key):
        check_repeat(draft.job, earlier)
        return Accepted(earlier.id, state_of(stored) if stored else State.QUEUED)
    return None
