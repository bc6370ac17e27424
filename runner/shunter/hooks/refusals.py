"""Turns what a train's own code raised into the error that its caller may see."""

import logging

from shunter.errors import EnqueueRefused, HookFailed, Refused, ShunterError, Unavailable

log = logging.getLogger("shunter.admission")


def refusal_for(culprit: str, error: BaseException) -> ShunterError:
    """For an exception from a hook, a subject key or a service. Only the text of a `Refused` is passed on."""
    if refused := as_refused(error):
        worded = isinstance(refused, EnqueueRefused)
        return EnqueueRefused(str(refused) if worded else f"The enqueue was refused: {refused}")
    if isinstance(error, Unavailable):
        return Unavailable(error.detail)
    if not isinstance(error, HookFailed):  # the nested enqueue that raised this has logged its cause
        log.warning("%s raised, and none of its work is kept.", culprit, exc_info=error)
    return HookFailed()


def as_refused(error: BaseException) -> Refused | None:
    """A task group wraps the refusals of its tasks."""
    if isinstance(error, BaseExceptionGroup):
        refusals = [as_refused(one) for one in error.exceptions]
        return refusals[0] if all(refusals) else None
    return error if isinstance(error, Refused) else None
