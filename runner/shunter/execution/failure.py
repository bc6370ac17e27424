"""Why an attempt failed, as text that any database can store."""

import re
import traceback
from typing import NamedTuple, Self

from shunter.core.jobs import ErrorCode
from shunter.errors import Refused

NOT_DELIVERED = "The train's executor cannot be reached, so it did not run. Try again shortly."
_LONGEST_TEXT = 32_768
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Failure(NamedTuple):
    code: str
    message: str  # for whoever may see the job
    type: str | None = None  # this and the rest are for operators
    text: str | None = None
    traceback: str | None = None
    final: bool = False  # a retry would end the same way


class Failed(Exception):
    """A failure that is already described: by Shunter, or by the process that ran the train."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.text or failure.message)
        self.failure = failure


class JunctionMismatch(Failed):
    """A retry cannot tell which of a name's kept results belongs to which call."""

    @classmethod
    def of(cls, name: str) -> Self:
        message = (
            f"The junction {name} is used more than once, and has arguments that it did not have in an earlier "
            "attempt, so it cannot be told which kept result is whose. Give it the same arguments on every attempt, "
            "in the same order if the calls follow one another, and make tokens and times inside its function."
        )
        return cls(Failure(ErrorCode.TRAIN_FAILED, message, final=True))


class RunEnded(RuntimeError):
    def __init__(self) -> None:
        super().__init__("This attempt has ended, so a task or a thread that it left running cannot use its ctx.")


class NotDelivered(Exception):
    """The executor could not hand the work over, so the train never started and no retry is spent."""


class Lost(Exception):
    """The train was handed over and has stopped, but nobody knows how far it got. It is treated as a lost worker."""


class Interrupted(Lost):
    """The train was stopped by an orderly shutdown, which says nothing against the job."""


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, BaseExceptionGroup) and (mismatches := error.subgroup(JunctionMismatch)):
        return failure_of(mismatches.exceptions[0])
    if isinstance(error, Refused):
        return Failure(ErrorCode.TRAIN_REFUSED, text_of(error), final=True)
    return detailed(ErrorCode.TRAIN_FAILED, "The train failed.", error)


def detailed(code: ErrorCode, message: str, error: BaseException, *, final: bool = False) -> Failure:
    try:
        trace = _short_traceback(error)
    except BaseException:  # it reads attributes that an exception may define as it likes
        trace = traceback.format_tb(error.__traceback__)
    kind = storable(type(error).__qualname__)
    return Failure(code, storable(message), kind, text_of(error), storable("".join(trace)), final)


def _short_traceback(error: BaseException) -> list[str]:
    """Each text is cut before it is formatted, since formatting works line by line through all of it."""
    described = traceback.TracebackException.from_exception(error, compact=True)
    pending = [described]
    while pending:
        one = pending.pop()
        pending += filter(None, (one.__cause__, one.__context__, *(one.exceptions or ())))
        for name, value in vars(one).items():
            if isinstance(value, str) and len(value) > _LONGEST_TEXT:
                setattr(one, name, storable(value))
        if isinstance(one.__notes__, list):
            one.__notes__ = [storable(str(note)) for note in one.__notes__]
    return list(described.format())


def text_of(error: BaseException) -> str:
    try:
        return storable(str(error))
    except BaseException:
        return "<the exception's text could not be read>"


def storable(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\n[...]\n{text[-_LONGEST_TEXT // 2 :]}"
    return _UNSTORABLE.sub(lambda found: ascii(found[0])[1:-1], text)
