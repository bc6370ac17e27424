"""An enqueue builds its train once. The subject key, the defer flag and the hook all come from that instance."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from shunter.admission.draft import Draft
from shunter.admission.hook import refusal_for
from shunter.admission.subjects import checked_subject_key
from shunter.store.records import Origin
from shunter.train import Train


@asynccontextmanager
async def built(draft: Draft) -> AsyncIterator[tuple[Train[Any, Any], bool]]:
    """Gives the job its subject key, and yields the instance and whether its hook defers."""
    train, ahead_of_queue = draft.train, draft.job.origin == Origin.RUN_NOW
    async with AsyncExitStack() as scope:
        if draft.input is None:
            draft.input = train.input.load(draft.job.input)
            scope.callback(setattr, draft, "input", None)
        try:
            instance = await scope.enter_async_context(train.built()) if train.injected_attributes else train.cls()
            key = None if ahead_of_queue else instance.queue_subject_key(draft.input)
            defers = train.has_hook and not ahead_of_queue and bool(instance.defer_queue_promotion)
        except Exception as error:
            raise refusal_for(f"The subject key or a service of {train.name}", error) from error
        if key is not None:
            draft.job = draft.job._replace(subject_key=checked_subject_key(train.name, key))
        yield instance, defers
