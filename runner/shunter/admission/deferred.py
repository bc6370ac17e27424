"""Deferred promotion: commit the job as staged, run its hook with no connection and no limit, then confirm it."""

import asyncio
from typing import TYPE_CHECKING, Any
from uuid import UUID

from shunter.admission.draft import Draft
from shunter.admission.hook import HookRun, HookTimer, Phase
from shunter.admission.transaction import refuse_second_writer
from shunter.background import despite_outages
from shunter.errors import QueuedWorkCancelled, Unavailable
from shunter.jobs import Accepted, State
from shunter.store import Store
from shunter.store.records import Stage
from shunter.train import Train

if TYPE_CHECKING:
    from shunter.admission.enqueue import Admission


async def stage_hook_and_confirm(admission: "Admission", draft: Draft, instance: Train[Any, Any]) -> Accepted:
    store, job = admission.store, draft.job._replace(stage=Stage.STAGED)
    hook = HookRun(draft.train.name, None, None)
    staging = confirming = None

    async def hook_and_confirm() -> None:
        # In the hook's own task: once the hook has returned, a caller that leaves can no longer undo the job.
        nonlocal confirming
        await admission.on_queue(hook, draft, instance)
        if hook.phase is not Phase.ABANDONED:
            assert seq is not None
            refuse_second_writer()
            hook.succeeded, confirming = True, store.intake.confirm(seq)
            admission.errands.start(_confirm_in_the_end(store, seq, confirming))

    try:
        while (seq := await asyncio.shield(staging := store.intake.add(job))) is None:
            if earlier := await admission.repeats.earlier(job):
                return earlier
        with HookTimer(admission.metrics, draft.train.name):
            await hook.call(hook_and_confirm)
    except BaseException as error:
        if staging and not hook.succeeded:
            removal = admission.errands.start(_unstage(store, job.id, staging))
            if isinstance(error, Exception) and not isinstance(error, Unavailable):
                await asyncio.wait([removal], timeout=admission.settings.database_timeout)
        raise

    assert confirming
    if await asyncio.shield(confirming):
        return Accepted(job.id, State.QUEUED)
    found = await store.lookup.by_id(job.id)
    if found is None or found.state == State.CANCELLED:
        detail = f"The enqueue was refused: job {job.id} was cancelled while it was staged."
        raise QueuedWorkCancelled(detail, job_id=job.id)
    return Accepted(job.id, found.state)  # the sweep promoted it


async def _unstage(store: Store, job_id: UUID, staging: asyncio.Future[int | None]) -> None:
    await asyncio.gather(staging, return_exceptions=True)  # the job may still be on its way in
    await despite_outages(lambda: store.lifecycle.discard_staged(job_id))


async def _confirm_in_the_end(store: Store, seq: int, first_try: asyncio.Future[bool]) -> None:
    try:
        await first_try
    except Unavailable:
        await despite_outages(lambda: store.intake.confirm(seq))
