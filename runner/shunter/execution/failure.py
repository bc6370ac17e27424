"""Why an attempt failed, as text that any database can store."""

import re
import traceback
from typing import NamedTuple

from shunter.errors import Refused
from shunter.jobs import ErrorCode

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


class NotDelivered(Exception):
    """The executor could not hand the work over, so the train never started and no retry is spent."""


class Lost(Exception):
    """The train was handed over and has stopped, but nobody knows how far it got. It is treated as a lost worker."""


class Interrupted(Lost):
    """The train was stopped by an orderly shutdown, which says nothing against the job."""


def output_too_large(size: int, limit: int) -> Failure:
    message = f"The train's output is {size} bytes, over the {limit} of max_request_body_bytes."
    return Failure(ErrorCode.TRAIN_FAILED, message, final=True)


def failure_of(error: BaseException) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, Refused):
        return Failure(ErrorCode.TRAIN_REFUSED, text_of(error), final=True)
    return detailed(ErrorCode.TRAIN_FAILED, "The train failed.", error)


def detailed(code: ErrorCode, message: str, error: BaseException, *, final: bool = False) -> Failure:
    try:
        trace = traceback.format_exception(error)
    except BaseException:  # it reads attributes that an exception may define as it likes
        trace = traceback.format_tb(error.__traceback__)
    kind = storable(type(error).__qualname__)
    return Failure(code, storable(message), kind, text_of(error), storable("".join(trace)), final)


def text_of(error: BaseException) -> str:
    try:
        return storable(str(error))
    except BaseException:
        return "<the exception's text could not be read>"


def storable(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]}\n[...]\n{text[-_LONGEST_TEXT // 2 :]}"
    return _UNSTORABLE.sub(lambda found: ascii(found[0])[1:-1], text)
