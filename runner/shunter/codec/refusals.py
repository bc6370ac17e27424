"""Turns pydantic's errors into refusals that name the field and the reason, and never the value."""

import re
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from shunter.codec.shapes import ANYTHING, LABEL, Choice, Items, Mapping, Record, Shape, follow
from shunter.codec.spelling import UNKNOWN_FIELD
from shunter.codec.syntax import decode_exactly, dotted, leaves
from shunter.errors import FieldError, InvalidInput

_MAX_ERRORS = 20
_MAX_REASON = 500
_TELLING = 6  # a value from another field is struck from a message only if it is at least this long

_BUILT_IN = frozenset(get_args(ErrorType)) - {"value_error", "assertion_error"}
# pydantic's own messages that can quote the input.
_REWORDED = {
    "extra_forbidden": UNKNOWN_FIELD,
    "unexpected_keyword_argument": UNKNOWN_FIELD,
    "union_tag_invalid": "The tag {discriminator} should be one of {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
    "bytes_invalid_encoding": "Data should be valid {encoding}",
    "timezone_offset": "Timezone offset of {tz_expected} required",
    "zoneinfo_str": "Input should be a valid time zone",
    "byte_size_unit": "Input should have a valid byte unit",
    "import_error": "Input should be a valid Python path",
}
# And those that do not say what would be right.
_REWORDED |= dict.fromkeys(
    ("date_parsing", "date_from_datetime_parsing"), "Input should be a valid date, written as YYYY-MM-DD ({error})"
) | dict.fromkeys(
    ("datetime_parsing", "datetime_from_date_parsing"),
    "Input should be a valid time, written as YYYY-MM-DDThh:mm:ss with any offset after it ({error})",
)


def explain(error: ValidationError, shape: Shape, text: bytes) -> InvalidInput:
    details = error.errors(include_url=False)[:_MAX_ERRORS]
    found = (FieldError(dotted(_path(shape, detail["loc"])), _reason(detail, text)) for detail in details)
    return InvalidInput(list(dict.fromkeys(found)))


def _path(shape: Shape, location: Iterable[str | int]) -> Iterable[str | int]:
    """The location without the labels of union members."""
    for step in location:
        shape = follow(shape)
        if isinstance(shape, Choice) and (step in shape.members or step == LABEL):
            shape = shape.members.get(step, shape)
        elif not str(step).startswith(LABEL) or isinstance(shape, Record | Mapping):
            yield step
            if isinstance(shape, Record) and (member := shape.members.get(str(step).casefold())):
                shape = member.shape
            elif isinstance(shape, Items) and isinstance(step, int):
                shape = shape.positions.get(step, shape.rest)
            else:
                shape = shape.values if isinstance(shape, Mapping) else ANYTHING


def _reason(detail: ErrorDetails, text: bytes) -> str:
    if wording := _REWORDED.get(detail["type"]):
        return wording.format_map(detail.get("ctx", {}))
    if detail["type"] in _BUILT_IN:
        return detail["msg"]
    message = detail["msg"].removeprefix("Value error, ")
    if len(message) > _MAX_REASON or not message:
        return "The value is not valid"
    elsewhere = (value for value in leaves(decode_exactly(text)) if len(value) >= _TELLING)
    return _strike(message, {*leaves(detail["input"]), *elsewhere})


def _strike(message: str, values: Iterable[Any]) -> str:
    """A validator's own message, less any value that it quotes."""
    folded = message.lower()
    forms = {form.strip().lower() for value in values for form in (value, repr(value)[1:-1])}
    quoted = sorted((form for form in forms if form and form in folded), key=len, reverse=True)
    patterns = [re.escape(form) if len(form) >= _TELLING else rf"(?<!\w){re.escape(form)}(?!\w)" for form in quoted]
    return re.sub("|".join(patterns), "***", message, flags=re.IGNORECASE) if patterns else message
