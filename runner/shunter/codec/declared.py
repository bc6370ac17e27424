"""Whether a value is of the type that was declared for it, found out without running any validator."""

from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from shunter.codec.pydantic_internals import without_parameters

Check = Callable[[Any], bool]


def type_check(annotation: Any) -> Check:
    """It looks into unions, lists and dicts. What only a type checker could judge passes."""
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return type_check(members[0])
    if origin in (Union, UnionType):
        choices = [type_check(member) for member in members]
        return lambda value: any(fits(value) for fits in choices)
    if origin is list and members:
        item_fits = type_check(members[0])
        return lambda value: isinstance(value, list) and all(map(item_fits, value))
    if origin is dict and members:
        entry_fits = type_check(members[1])
        return lambda value: isinstance(value, dict) and all(map(entry_fits, value.values()))
    origin = without_parameters(origin)  # a `Page(...)` serves for a `Page[int]`
    classes = (float, int) if origin is float else origin
    try:
        isinstance(None, classes)
    except TypeError:  # Any, a Literal, a TypedDict, a protocol
        return lambda value: True
    return lambda value: isinstance(value, classes)
